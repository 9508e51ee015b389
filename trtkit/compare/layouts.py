"""Outputs that hold the right values in another layout."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from trtkit.compare.kinds import INEXACT, comparable, kind_of, widened
from trtkit.compare.parts import sample_step
from trtkit.errors import OptionError
from trtkit.tensors import Array, Arrays, Shape, as_tensor_names, by_public_name

_MOST_AXES = 6
_SAMPLED = 256
_MOST_TRIED = 2


class Layouts:
    """The user's word on how to rearrange candidates' outputs."""

    def __init__(self, permute: Mapping[str, Sequence[int]] | None, reshape: Iterable[str] | None) -> None:
        given = by_public_name(permute or {}, "permute")
        self._permute = {name: _as_permutation(name, axes) for name, axes in given.items()}
        self._reshape = as_tensor_names(reshape or None, "reshape") or ()
        self.names = (*self._permute, *self._reshape)

    def apply(self, reference: Arrays, candidate: Arrays) -> Arrays:
        """What cannot be rearranged stays as it is, to fail on its shape."""
        arranged = dict(candidate)
        for name in {*self.names} & reference.keys() & candidate.keys():
            if (axes := self._permute.get(name)) is not None:
                if len(axes) != candidate[name].ndim:
                    raise OptionError(
                        f"permute[{name!r}] is {axes}, but the candidate has shape {candidate[name].shape}."
                    )
                arranged[name] = candidate[name].transpose(axes)
            if name in self._reshape and reference[name].size == candidate[name].size:
                arranged[name] = arranged[name].reshape(reference[name].shape)
        return arranged


def _as_permutation(name: str, axes: Sequence[int]) -> Shape:
    try:
        return normalize_axis_tuple(axes, len(axes))
    except (TypeError, ValueError):
        raise OptionError(f"permute[{name!r}] must name each axis once, such as (0, 2, 3, 1), not {axes!r}.") from None


def layout_advice(name: str, reference: Array, candidate: Array, passes: Callable[[Array], bool]) -> str:
    """A sentence on the permutation or reshape that would match, if there is one."""
    shape = reference.shape
    if reference.size != candidate.size or kind_of(reference) != kind_of(candidate):
        return ""
    orders = list(_orders(candidate.shape, shape))
    if len(orders) > 1:
        places = np.arange(0, reference.size, sample_step(reference.size, _SAMPLED))
        if kind_of(reference) != "string" and reference.size:  # a sparse output has little else to go by
            places = np.append(places, reference.argmax())
        expected = reference.flat[places]
        orders.sort(key=lambda axes: _distance(expected, candidate.transpose(axes).flat[places]))
    for axes in orders[:_MOST_TRIED]:
        moved, steps = candidate.transpose(axes), {}
        if axes != tuple(range(candidate.ndim)):
            steps[f"transposed by {axes}"] = f"permute={ {name: axes} }"
        if moved.shape != shape:
            steps[f"reshaped to {shape}"] = f"reshape={[name]}"
        if passes(moved.reshape(shape)):
            return f". It matches when {' and '.join(steps)}: Comparator({', '.join(steps.values())}) applies that"
    return "" if candidate.shape == shape else ". No permutation or reshape makes the values match"


def _orders(own: Shape, wanted: Shape) -> Iterator[Shape]:
    """One permutation for each order of the elements, if possible one that needs no reshape."""
    same = tuple(range(len(own)))
    if own == wanted and len({size for size in own if size > 1}) == sum(size > 1 for size in own):
        return
    every = itertools.permutations(same) if len(own) <= _MOST_AXES else [same]
    fitting = {axes: tuple(own[axis] for axis in axes) == wanted for axes in every}
    seen = {tuple(axis for axis in same if own[axis] > 1)} if own == wanted else set()
    for axes in sorted(fitting, key=lambda axes: not fitting[axes]):
        order = tuple(axis for axis in axes if own[axis] > 1)
        if order not in seen and (fitting[axes] or own != wanted):
            seen.add(order)
            yield axes


def _distance(expected: Array, actual: Array) -> float:
    if kind_of(expected) not in INEXACT:
        return float(np.count_nonzero(comparable(expected) != comparable(actual)))
    errors = np.abs(widened(expected) - widened(actual))
    return float(errors.sum(where=errors < math.inf))
