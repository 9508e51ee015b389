"""The shapes that a model's inputs are planned for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trtkit.errors import OptionError
from trtkit.tensors import Shape, ShapeRange, as_shape, by_public_name

ShapeOption = Sequence[int] | Sequence[Sequence[int]] | ShapeRange
# For each input, the ranges that it is planned for. A fixed shape is a range of one.
ShapePlan = dict[str, tuple[ShapeRange, ...]]


def as_shape_plan(input_shapes: Mapping[str, ShapeOption] | None) -> ShapePlan:
    stated = by_public_name({} if input_shapes is None else input_shapes, "input_shapes")
    return {name: _planned(option, f"input_shapes[{name!r}]") for name, option in stated.items()}


def _planned(option: Any, what: str) -> tuple[ShapeRange, ...]:
    ranges = tuple(dict.fromkeys(as_ranges(as_shape_option(option, what))))
    if len({len(each.opt) for each in ranges}) > 1:
        raise OptionError(f"{what} mixes ranks. Give every shape the same number of sizes.")
    return ranges


def as_shape_option(option: Any, what: str) -> Shape | list[Shape] | ShapeRange:
    if isinstance(option, ShapeRange):
        return option
    if isinstance(option, list | tuple) and option and all(isinstance(item, Iterable) for item in option):
        return [as_shape(shape, what) for shape in option]
    return as_shape(option, what)


def as_ranges(option: Any) -> list[ShapeRange]:
    """What `as_shape_option` gave, as the ranges to take in turn."""
    if isinstance(option, ShapeRange):
        return [option]
    return [ShapeRange.covering([shape]) for shape in (option if isinstance(option, list) else [option])]


def envelope(ranges: Sequence[ShapeRange]) -> ShapeRange:
    """The one range that an engine is built for."""
    return ShapeRange.covering([corner for found in ranges for corner in (found.opt, found.min, found.max)])
