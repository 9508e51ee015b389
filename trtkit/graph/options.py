"""The options of a conversion."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtkit.errors import OptionError
from trtkit.precision.names import as_precision
from trtkit.tensors import ShapeRange, as_count, as_shape, by_public_name, check_number

ShapeOption = Sequence[int] | Sequence[Sequence[int]] | ShapeRange
# For each input, the ranges that it is planned for. A fixed shape is a range of one.
ShapePlan = dict[str, tuple[ShapeRange, ...]]


@dataclass(frozen=True)
class Options:
    """What a `TrtGraph` remembers, in order to build for a new shape as it did for the first."""

    precision: str
    minimum_segment_size: int
    lower: bool
    on_new_shape: str
    build_timeout: float | None = None
    cache: bool = True

    def __post_init__(self) -> None:
        size = as_count(self.minimum_segment_size, "minimum_segment_size", least=1)
        vars(self).update(precision=as_precision(self.precision), minimum_segment_size=size)
        for flag in ("lower", "cache"):
            if not isinstance(vars(self)[flag], bool):
                raise OptionError(f"{flag} must be True or False, not {vars(self)[flag]!r}.")
        check_number(self.build_timeout, "build_timeout", least=1e-3, most=1e6)
        if self.on_new_shape not in ("build", "error"):
            raise OptionError(f"on_new_shape must be 'build' or 'error', not {self.on_new_shape!r}.")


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
