"""The shapes that a model's inputs are planned for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trtkit.errors import OptionError
from trtkit.tensors import ShapeRange, as_shape, by_public_name

ShapeOption = Sequence[int] | Sequence[Sequence[int]] | ShapeRange
# For each input, the ranges that it is planned for. A fixed shape is a range of one.
ShapePlan = dict[str, tuple[ShapeRange, ...]]


def as_shape_plan(input_shapes: Mapping[str, ShapeOption] | None) -> ShapePlan:
    stated = by_public_name({} if input_shapes is None else input_shapes, "input_shapes")
    return {name: _as_ranges(option, f"input_shapes[{name!r}]") for name, option in stated.items()}


def _as_ranges(option: Any, what: str) -> tuple[ShapeRange, ...]:
    if isinstance(option, ShapeRange):
        return (option,)
    is_list = isinstance(option, list | tuple) and option and all(isinstance(item, Iterable) for item in option)
    shapes = [as_shape(shape, what) for shape in (option if is_list else [option])]
    if len(set(map(len, shapes))) > 1:
        raise OptionError(f"{what} mixes ranks. Give every shape the same number of sizes.")
    return tuple(ShapeRange.covering([shape]) for shape in dict.fromkeys(shapes))


def envelope(ranges: Sequence[ShapeRange]) -> ShapeRange:
    """The one range that an engine is built for."""
    return ShapeRange.covering([corner for found in ranges for corner in (found.opt, found.min, found.max)])
