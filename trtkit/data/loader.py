"""Feeds made up from a model's inputs, and feeds that users bring."""

from __future__ import annotations

import dataclasses
import math
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from trtkit.errors import OptionError
from trtkit.tensors import Array, Arrays, Shape, TensorSpec, as_count, as_shape, by_public_name, check_input_names

_UNKNOWN_IMAGE_SIDE = 224
_UNKNOWN_LENGTH = 16


@dataclass(frozen=True)
class DataLoader:
    """Seeded random feeds, each made when it is asked for.

    Args:
        iterations: How many feeds.
        seed: The same seed gives the same feeds.
        shapes: A shape by input, for sizes that the model leaves open.
        ranges: `(low, high)` by input, both included. Floats default to -1 to 1, 8-bit integers to
            their whole range, and wider integers to 0 and 1, which are valid as ids and as masks.
        inputs: A `TensorSpec` by input. `Comparator` fills it in from its runners.
    """

    iterations: int = 3
    _: KW_ONLY
    seed: int = 0
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    inputs: Mapping[str, TensorSpec] | None = None

    def __post_init__(self) -> None:
        shapes, ranges = (by_public_name(self.shapes or {}, "shapes"), by_public_name(self.ranges or {}, "ranges"))
        vars(self).update(
            iterations=as_count(self.iterations, "iterations", least=1),
            seed=as_count(self.seed, "seed", least=0),
            shapes={name: as_shape(shape, f"shapes[{name!r}]") for name, shape in shapes.items()},
            ranges={name: _as_range(name, bounds) for name, bounds in ranges.items()},
        )
        if self.inputs is not None:
            vars(self)["inputs"] = inputs = by_public_name(self.inputs, "inputs")
            check_input_names(shapes, inputs, "DataLoader's shapes")
            check_input_names(ranges, inputs, "DataLoader's ranges")

    def for_inputs(self, inputs: Mapping[str, TensorSpec]) -> DataLoader:
        """This loader for a model with these inputs, unless it has inputs already."""
        return dataclasses.replace(self, inputs=inputs) if self.inputs is None and inputs else self

    def __len__(self) -> int:
        return self.iterations

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.__getitem__, range(self.iterations))

    def __getitem__(self, index: int) -> Arrays:
        iteration = range(self.iterations)[index]
        inputs = self.inputs or {name: TensorSpec(np.dtype("float32"), None) for name in self.shapes}
        if not inputs:
            raise OptionError(
                "The DataLoader does not know the model's inputs. "
                "Give it inputs=runner.inputs, or shapes= for float32 inputs."
            )
        feed = {}
        for name, spec in inputs.items():
            # Seeding by name keeps an input's values the same whatever other inputs there are.
            random = np.random.default_rng([self.seed, iteration, *name.encode()])
            feed[name] = _draw(random, name, spec.dtype, self._shape(name, spec), self.ranges.get(name))
        return feed

    def _shape(self, name: str, spec: TensorSpec) -> Shape:
        if name in self.shapes:
            return tuple(self.shapes[name])
        if spec.shape is None:
            raise OptionError(f"Input {name!r} has no known rank. Pass DataLoader(shapes={{{name!r}: ...}}).")
        unknown = _UNKNOWN_IMAGE_SIDE if len(spec.shape) == 4 else _UNKNOWN_LENGTH
        return tuple((unknown if axis else 1) if size is None else size for axis, size in enumerate(spec.shape))


def _as_range(name: str, bounds: Any) -> tuple[float, float]:
    pair = tuple(bounds) if isinstance(bounds, Iterable) else ()
    if len(pair) != 2 or not all(isinstance(b, Real) and math.isfinite(b) for b in pair) or pair[0] > pair[1]:
        raise OptionError(f"ranges[{name!r}] must be (low, high) with low <= high, not {bounds!r}.")
    return pair[0], pair[1]


def _draw(
    random: np.random.Generator, name: str, dtype: np.dtype[Any], shape: Shape, bounds: tuple[float, float] | None
) -> Array:
    if dtype.kind in "iub":
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = bounds or ((least, most) if dtype.itemsize == 1 else (0, 1))
        low, high = math.ceil(low), math.floor(high)
        if not least <= low <= high <= most:
            raise OptionError(f"ranges[{name!r}] is {bounds}, which does not suit {dtype}. Change the range.")
        return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))
    if dtype.kind == "O":
        return np.asarray(random.choice(list(string.ascii_lowercase), shape), dtype=object)
    start, stop = bounds or (-1, 1)
    values: Array = random.uniform(start, stop, shape)
    if dtype.kind == "c":
        values = values + 1j * random.uniform(start, stop, shape)
    return np.asarray(values).astype(dtype)
