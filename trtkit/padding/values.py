"""What a walk knows of each value: its real shape, and the sizes that a small integer tensor holds."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from trtkit.folding.propagate import SIZE_PREFIX
from trtkit.onnx.editing import constant_of, static_shape
from trtkit.onnx.ops import Ops
from trtkit.padding.sizes import Algebra, Size, Unknown
from trtkit.tensors import Array

MOST_SIZES = 32  # in a tensor that is followed
Lengths = dict[int, Size]  # by axis


class UnprovenError(Exception):
    """A rewrite cannot be shown to keep the node's meaning, so the node stays."""


class Values:
    """A padded axis is as long as the capacity of its length. What lies beyond the length is arbitrary."""

    def __init__(self) -> None:
        self.algebra = Algebra()
        self.lengths: dict[ir.Value, Lengths] = {}
        self.by_data: set[ir.Value] = set()
        self.followed: dict[ir.Value, Array] = {}  # arrays of Size
        self._opaque: dict[ir.Value, Array] = {}
        self._sizes: dict[str, Size] = {}
        self._names: dict[Size, str] = {}

    def rank(self, value: ir.Value | None) -> int:
        return len(self.stored_shape(value))

    def stored_shape(self, value: ir.Value | None) -> list[Size]:
        if value is None or value.shape is None:
            raise UnprovenError
        return [Size(size) if isinstance(size, int) else self._sizes[str(size)] for size in value.shape]

    def shape(self, value: ir.Value | None) -> list[Size]:
        lengths = self.padding(value)
        return [lengths.get(axis, size) for axis, size in enumerate(self.stored_shape(value))]

    def padding(self, value: ir.Value | None) -> Lengths:
        return {} if value is None else self.lengths.get(value, {})

    def content(self, value: ir.Value | None) -> Array:
        """As an array of `Size`."""
        shape = None if value is None or value in self.lengths else static_shape(value)
        if value is None or value.dtype is None or shape is None or math.prod(shape) > MOST_SIZES:
            raise UnprovenError
        if (array := constant_of(value)) is not None:
            if array.dtype.kind not in "iubf" or not np.array_equal(array, np.nan_to_num(array).round()):
                raise UnprovenError
            return as_sizes([Size(int(number)) for number in array.flat], shape)
        if value in self.followed:
            return self.followed[value]
        if not (value.dtype.is_integer() or value.dtype == ir.DataType.BOOL):
            raise UnprovenError
        if value not in self._opaque:
            bounds = (0, 1) if value.dtype == ir.DataType.BOOL else (-math.inf, math.inf)
            self._opaque[value] = as_sizes([self.element(value, i, *bounds) for i in range(math.prod(shape))], shape)
        return self._opaque[value]

    def sizes(self, value: ir.Value | None) -> list[Size]:
        return list(self.content(value).flat)

    def element(self, value: ir.Value, index: int, low: float, high: float) -> Size:
        def compute(op: Ops) -> ir.Value:
            return op.Gather(op.Reshape(op.Cast(value, to=ir.DataType.INT64), [-1]), index)

        return Size.of(Unknown(compute, low, high, by_data=value in self.by_data))

    def name_sizes(self, value: ir.Value) -> None:
        """ONNX's inference passes names on, which shows open sizes further on to be equal."""
        if value.shape is not None and not value.shape.is_static():
            sizes = [
                self._sizes.get(str(size)) or Size.of(Unknown(functools.partial(_size, value, axis), low=0))
                if not isinstance(size, int)
                else Size(size)
                for axis, size in enumerate(value.shape)
            ]
            value.shape = ir.Shape(list(map(self._as_dimension, sizes)))

    def declare(self, value: ir.Value, sizes: Sequence[Size] | Mapping[int, Size]) -> ir.Value:
        """State a value's real shape, or that of some of its axes."""
        stated = dict(sizes if isinstance(sizes, Mapping) else enumerate(sizes))
        dimensions = [None] * len(stated) if value.shape is None and isinstance(sizes, Sequence) else value.shape
        if dimensions is None:
            raise UnprovenError
        value.shape = ir.Shape(
            [
                self._as_dimension(capacity(stated[axis])) if axis in stated and not isinstance(size, int) else size
                for axis, size in enumerate(dimensions)
            ]
        )
        if lengths := {axis: size for axis, size in stated.items() if size.by_data}:
            self.lengths[value] = lengths
            self.by_data.add(value)
        return value

    def _as_dimension(self, size: Size) -> int | str:
        if size.fixed is not None:
            return size.fixed
        name = self._names.setdefault(size, f"{SIZE_PREFIX}{len(self._names)}")
        self._sizes[name] = size
        return name


def capacity(size: Size) -> Size:
    if (found := size.capacity) is None:
        raise UnprovenError
    return found


def as_sizes(sizes: Sequence[Size], shape: Sequence[int]) -> Array:
    return np.fromiter(sizes, object, len(sizes)).reshape(shape)


def _size(value: ir.Value, axis: int, op: Ops) -> ir.Value:
    return op.size(value, axis)
