"""Feeds made up from a model's inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, SupportsIndex, overload

import numpy as np

from trtkit.data.inputs import Inputs, Planned, from_literal
from trtkit.data.shapes import ShapeChooser, Shapes, are_values
from trtkit.data.values import PATTERNS, Bounds, Pattern, ValueRange, as_bounds, unchanged
from trtkit.errors import OptionError
from trtkit.feeds import as_array
from trtkit.shape_plans import ShapeOption, as_ranges, as_shape_option
from trtkit.tensors import Arrays, ShapeRange, TensorSpec, as_count, by_public_name, check_flags, check_input_names


@dataclass(frozen=True)
class DataLoader:
    """Seeded random feeds, each made when it is asked for.

    Args:
        iterations: How many random feeds.
        seed: The same seed gives the same feeds.
        shapes: By input: a shape, a list of shapes to take in turn, or a `ShapeRange`, whose `opt` is used.
        ranges: `(low, high)` by input, both included; each a number, or a list with one for every element.
            Floats default to -1 to 1, 8-bit integers to their whole range, and wider integers to 0 and 1,
            which are valid as ids and as masks.
        values: Exact values by input. A single number fills the input; a `ShapeRange` suits a shape tensor.
        edge_cases: Append five feeds (flat, zero, all low, all high, both ends), then the ends of the shape ranges.
        inputs: A `TensorSpec` by input. `Comparator` fills it in from its runners.
        planned: The `ShapeRange`s that a `TrtGraph` was built for, by input. It is filled in along with `inputs`.
    """

    iterations: int = 3
    _: KW_ONLY
    seed: int = 0
    shapes: Mapping[str, ShapeOption] = field(default_factory=dict)
    ranges: Mapping[str, Bounds] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    edge_cases: bool = False
    inputs: Inputs | None = None
    planned: Planned | None = None
    # Applied late, since the number of edge cases depends on the model.
    _slices: tuple[slice, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        shapes, ranges, values, planned = (
            by_public_name(getattr(self, option) or {}, option) for option in ("shapes", "ranges", "values", "planned")
        )
        vars(self).update(
            iterations=as_count(self.iterations, "iterations", least=1),
            seed=as_count(self.seed, "seed", least=0),
            shapes={name: as_shape_option(shape, f"shapes[{name!r}]") for name, shape in shapes.items()},
            ranges={name: as_bounds(bounds, f"ranges[{name!r}]") for name, bounds in ranges.items()},
            values=values,
            planned=planned or None,
        )
        check_flags(edge_cases=self.edge_cases)
        for name, value in values.items():
            if name in ranges or (name in shapes and not _is_single(name, value)):
                raise OptionError(f"values fixes {name!r}, so shapes and ranges cannot. Keep one of them.")
        if self.inputs is not None:
            vars(self)["inputs"] = inputs = by_public_name(self.inputs, "inputs")
            for option in ("shapes", "ranges", "values"):
                check_input_names(getattr(self, option), inputs, f"DataLoader's {option}")

    def for_inputs(self, inputs: Inputs, planned: Planned | None = None) -> DataLoader:
        """This loader for a model with these inputs, unless it has inputs already."""
        if self.inputs is None and inputs:
            return dataclasses.replace(self, inputs=inputs, planned=self.planned or planned)
        return self

    def __len__(self) -> int:
        return len(self._indices())

    def __iter__(self) -> Iterator[Arrays]:
        return (self._maker.feed(index) for index in self._indices())

    @overload
    def __getitem__(self, index: SupportsIndex) -> Arrays: ...
    @overload
    def __getitem__(self, index: slice) -> DataLoader: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Arrays | DataLoader:
        if isinstance(index, slice):
            return dataclasses.replace(self, _slices=(*self._slices, index))
        return self._maker.feed(self._indices()[index])

    def _indices(self) -> range:
        indices = range(self.iterations + (len(self._maker.edge_cases) if self.edge_cases else 0))
        for part in self._slices:
            indices = indices[part]
        return indices

    @functools.cached_property
    def _maker(self) -> _FeedMaker:
        return _FeedMaker(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_maker"}


def _is_single(name: str, value: object) -> bool:
    return not isinstance(value, ShapeRange) and as_array(name, value).ndim == 0


class _FeedMaker:
    """A loader's options, settled against the model's inputs."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        inputs = dict(loader.inputs or {name: TensorSpec(np.dtype("float32"), None) for name in loader.shapes})
        stated = {name: as_ranges(option) for name, option in loader.shapes.items()}
        # The values of a shape tensor are chosen as shapes are, so that they move together.
        self._shape_tensors = {name for name, ranges in stated.items() if are_values(ranges, inputs[name])}
        self._exact: Arrays = {}
        for name, value in loader.values.items():
            if isinstance(value, ShapeRange):
                stated[name] = [value]
                self._shape_tensors.add(name)
                inputs.setdefault(name, TensorSpec(np.dtype("int64"), None))
                continue
            exact = self._exact[name] = from_literal(name, value, None if hasattr(value, "dtype") else inputs.get(name))
            spec = inputs.setdefault(name, TensorSpec(exact.dtype, exact.shape))
            if exact.ndim or (spec.shape is None and name not in stated):
                stated[name] = as_ranges(exact.shape)
        self._inputs = inputs
        self._shapes = ShapeChooser(inputs, stated, loader.planned or {})
        self._ranges = {
            name: ValueRange(name, spec.dtype, loader.ranges.get(name))
            for name, spec in inputs.items()
            if name not in self._exact
        }

    @functools.cached_property
    def edge_cases(self) -> list[tuple[Pattern, Shapes]]:
        typical, ends = self._shapes.typical(0), self._shapes.ends(self._loader.iterations)
        return [(pattern, typical) for pattern in PATTERNS] + [(unchanged, shapes) for shapes in ends]

    def feed(self, index: int) -> Arrays:
        if not self._inputs:
            raise OptionError(
                "The DataLoader does not know the model's inputs. "
                "Give it inputs=runner.inputs, or shapes= for float32 inputs."
            )
        edge = index - self._loader.iterations
        pattern, shapes = self.edge_cases[edge] if edge >= 0 else (None, self._shapes.typical(index))
        feed = {}
        for name, shape in shapes.items():
            if name in self._exact:
                feed[name] = np.broadcast_to(self._exact[name], shape).copy()
            elif name in self._shape_tensors:
                feed[name] = from_literal(name, shape, self._inputs[name])
            else:
                # Seeding by name keeps an input's values the same whatever other inputs there are.
                random, values = np.random.default_rng([self._loader.seed, index, *name.encode()]), self._ranges[name]
                feed[name] = values.edge_case(pattern, random, shape) if pattern else values.draw(random, shape)
        return feed
