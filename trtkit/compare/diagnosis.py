"""Say where and by how much an output is wrong, in passes that copy nothing large."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from trtkit.compare.findings import Details, Element, Finding, Histogram, Statistics
from trtkit.compare.kinds import comparable, widened
from trtkit.compare.pair import Pair
from trtkit.compare.parts import index_of, largest, part_pairs, parts, total
from trtkit.tensors import Array

_MOST_WORST = 5
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = _SHORT.maxlong = 80


class Worst:
    """The elements that use most of their allowance, and among equals those with the largest error."""

    def __init__(self) -> None:
        self._start = 0
        self._found: list[tuple[float, float, int, float]] = []  # use, error, minus the place, allowed

    def add(self, error: Array, allowed: Array, use: Array) -> None:
        """Take the next part."""
        least_use, least_error = self._found[-1][:2] if len(self._found) == _MOST_WORST else (0, 0)
        if not largest(use) < least_use:
            use, error = np.fmin(use, np.inf), np.fmin(error, np.inf)  # NaN is the worst
            places = np.flatnonzero((use > least_use) | ((use == least_use) & (error > least_error)))
            if len(places) > _MOST_WORST:
                places = places[use[places] >= np.partition(use[places], -_MOST_WORST)[-_MOST_WORST]]
                places = places[np.lexsort((-error[places], -use[places]))[:_MOST_WORST]]
            found = [(use.item(i), error.item(i), -self._start - i, allowed.item(i)) for i in places.tolist()]
            self._found = sorted([*self._found, *found], reverse=True)[:_MOST_WORST]
        self._start += error.size

    def elements(self, pair: Pair) -> tuple[Element, ...]:
        return tuple(_element(pair, -place, allowed) for _, _, place, allowed in self._found)


def _element(pair: Pair, place: int, allowed: float) -> Element:
    expected, actual = pair.reference.item(place), pair.candidate.item(place)
    if pair.reference.dtype.char in "gG" or pair.candidate.dtype.char in "gG":  # Python has no long double
        expected, actual = (complex(x) if pair.kind == "complex" else float(x) for x in (expected, actual))
    error = None if pair.kind in ("string", "boolean") else abs(actual - expected)
    return Element(index_of(place, pair.reference.shape), expected, actual, error, float(f"{allowed:.7g}"))


def details(pair: Pair, wrong: int, worst: Worst, errors: Iterable[Array], passing: Mapping[str, float]) -> Details:
    size, elements = pair.reference.size, worst.elements(pair)[: wrong or None]
    if pair.kind in ("string", "boolean"):
        return Details(wrong, size, elements)
    sides = _statistics(pair.reference), _statistics(pair.candidate)
    return Details(wrong, size, elements, *sides, Histogram.of(errors), passing.get("atol"), passing.get("rtol"))


def _statistics(array: Array) -> Statistics:
    count, low, high, mean, squares = 0, math.nan, math.nan, 0.0, 0.0
    for part in parts(array):
        values = np.abs(widened(part)) if part.dtype.kind == "c" else widened(part)
        if not abs(summed := total(values)) < math.inf:
            summed = total(values := values[np.isfinite(values)])
        if values.size:
            low, high = min(values.item(values.argmin()), low), max(largest(values), high)
            # Chan's update, which an offset does not spoil.
            deviation, shift = values - summed / values.size, summed / values.size - mean
            count += values.size
            squares += float(np.einsum("i,i->", deviation, deviation)) + shift * shift * values.size * (
                1 - values.size / count
            )
            mean += shift * values.size / count
    moments = (mean, math.sqrt(squares / count)) if count else (math.nan, math.nan)
    return Statistics(float(low), float(high), float(moments[0]), moments[1], array.size - count)


def differences(pair: Pair) -> Finding | None:
    """For integers, booleans and strings, which must be equal."""
    sides = comparable(pair.reference), comparable(pair.candidate)
    if not (wrong := sum([int(np.count_nonzero(a != b)) for a, b in part_pairs(*sides)])):
        return None

    def errors() -> Iterator[Array]:
        for a, b in part_pairs(*sides):
            # As floats, the difference cannot overflow, but may round to 0.
            yield np.maximum(np.abs(a.astype(float) - b), a != b) if pair.kind == "integer" else (a != b).astype(float)

    worst = Worst()
    for error in errors():
        worst.add(error, np.zeros(error.size), error)
    found = details(pair, wrong, worst, errors(), {})
    return Finding(f"{how_many(found)} differ; {worst_of(found, pair)}", found)


def how_many(found: Details) -> str:
    return f"{found.wrong} of {found.size} values ({found.share * 100:.3g}%)"


def worst_of(found: Details, pair: Pair) -> str:
    at = found.worst[0].index
    return f"at {list(at)} the reference has {_show(pair.reference[at])} and the candidate {_show(pair.candidate[at])}"


def _show(value: Any) -> str:
    if isinstance(value, np.str_ | np.bytes_):
        value = value.item()
    return str(value) if isinstance(value, np.generic) else _SHORT.repr(value)
