"""The steps that the rules for padded tensors are made of."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from trtkit.onnx.ops import Ops
from trtkit.padding.sizes import Size
from trtkit.padding.values import Lengths, UnprovenError, Values, capacity


@dataclass
class Shared:
    """What outlives the rewrite of one node."""

    model: ir.Model
    may_be_empty: bool  # whether an input can have no elements
    values: Values = field(default_factory=Values)
    made: dict[Hashable, ir.Value] = field(default_factory=dict)
    checks: dict[Hashable, ir.Value] = field(default_factory=dict)  # scalars that are true for every valid input
    leads_to: dict[ir.Value, ir.Value] = field(default_factory=dict)  # from a branch's result to its If's


class Editor:
    """`op` works on tensors as they are stored, padding included."""

    def __init__(self, shared: Shared, op: Ops) -> None:
        self.shared, self.values, self.op = shared, shared.values, op

    def vector(self, sizes: Sequence[Size]) -> ir.Value:
        return self.op.vector(*(size.value(self.op) if size.fixed is None else size.fixed for size in sizes))

    def stored(self, sizes: Sequence[Size]) -> ir.Value:
        """The shape in which a tensor of these sizes is stored."""
        return self.vector(list(map(capacity, sizes)))

    def reshaped(self, value: ir.Value, sizes: Sequence[Size]) -> ir.Value:
        return self.values.declare(self.op.Reshape(value, self.stored(sizes), allowzero=1), sizes)

    def positions(self, length: Size) -> ir.Value:
        """0, 1, 2 and so on, for an axis of this length."""
        size = capacity(length)
        if (key := ("positions", size)) not in self.shared.made:
            self.shared.made[key] = self.values.declare(self.op.Range(0, size.value(self.op), 1), [size])
        return self.shared.made[key]

    def along(self, vector: ir.Value, axis: int, rank: int) -> ir.Value:
        return self.op.Unsqueeze(vector, axes=list(range(1, rank - axis))) if axis < rank - 1 else vector

    def filled(self, value: ir.Value, filler: Any, axes: Sequence[int] | None = None) -> ir.Value:
        """With `filler` in the padding of these axes, by default all."""
        for axis, length in self.values.padding(value).items():
            if axes is None or axis in axes:
                if (key := ("real", length)) not in self.shared.made:
                    self.shared.made[key] = self.op.Less(self.positions(length), length.value(self.op))
                value = self.where(self.along(self.shared.made[key], axis, self.values.rank(value)), value, filler)
        return value

    def where(self, condition: ir.Value, value: ir.Value, other: Any) -> ir.Value:
        if value.dtype is None:
            raise UnprovenError
        if value.dtype == ir.DataType.BOOL:  # ONNX Runtime has no Where for these
            value, other = (self.op.Cast(side, to=ir.DataType.INT32) for side in (value, other))
            return self.op.Cast(self.op.Where(condition, value, other), to=ir.DataType.BOOL)
        return self.op.Where(
            condition, value, other if isinstance(other, ir.Value) else np.array(other, value.dtype.numpy())
        )

    def never_empty(self, value: ir.Value, axis: int) -> ir.Value:
        """Padding has to be gathered from somewhere."""
        size = self.values.stored_shape(value)[axis]
        return (
            self.lengthened(value, axis, Size(1))
            if size == 0 or (size.low == 0 and self.shared.may_be_empty)
            else value
        )

    def lengthened(self, value: ir.Value, axis: int, extra: Size, filler: Any = 0) -> ir.Value:
        shape = self.values.stored_shape(value)
        if value.dtype is None:
            raise UnprovenError
        block = [extra if index == axis else size for index, size in enumerate(shape)]
        tail = self.values.declare(self.op.Expand(np.array(filler, value.dtype.numpy()), self.vector(block)), block)
        return self.values.declare(self.op.Concat(value, tail, axis=axis), {axis: shape[axis] + extra})

    def rows(self, value: ir.Value, axis: int, indices: ir.Value) -> ir.Value:
        """Gather, with indices that may lie outside where their rows do not matter."""
        value = self.never_empty(value, axis)
        last = (self.values.stored_shape(value)[axis] - 1).value(self.op)
        return self.op.Gather(value, self.op.Max(self.op.Min(indices, last), 0), axis=axis)

    def window(self, value: ir.Value, axis: int, length: Size, start: Size | None = None, step: int = 1) -> ir.Value:
        """Rows from `start` on, stored as `length` asks."""
        start, size, stored = start or Size(), capacity(length), self.values.stored_shape(value)[axis]
        end = start + size.times(step) - (step - 1)
        if start == 0 and step == 1 and size == stored:
            return self.op.Identity(value)
        if start.fixed is not None and start.low >= 0 and step > 0 and end.low >= 0 and end.at_most(stored):
            result = self.op.Slice(value, [start.fixed], self.vector([end]), [axis], [step])
        else:
            result = self.rows(
                value, axis, self.op.Add(self.op.Mul(self.positions(length), step), start.value(self.op))
            )
        return self.values.declare(result, {axis: size})

    def aligned(self, operands: Sequence[ir.Value], skip: int | None = None) -> tuple[list[ir.Value], Lengths]:
        """Operands that broadcast against each other, stored alike, and the lengths of their result."""
        values, algebra = self.values, self.values.algebra
        results, shapes = list(operands), list(map(values.shape, operands))
        rank, lengths = max(map(len, shapes)), {}
        for axis in range(-rank, 0):
            sizes = {index: shape[axis] for index, shape in enumerate(shapes) if len(shape) >= -axis}
            distinct = list(dict.fromkeys(size for size in sizes.values() if size != 1))
            if axis + rank == skip or not any(size.by_data for size in distinct):
                continue
            length = next((size for size in distinct if not size.by_data), None)
            if length is None:
                length = distinct[0]
                for size in distinct[1:]:
                    differs = algebra.max(length - 1, Size(1) - length)  # from 1, which would be broadcast
                    length = algebra.either(algebra.min(differs, 1), length, size)
            for index, size in sizes.items():
                if size.by_data and size != length:
                    results[index] = self._stretched(results[index], axis + len(shapes[index]), size, length)
            lengths[axis + rank] = length
        return results, lengths

    def check(self, key: Hashable, holds: ir.Value) -> None:
        self.shared.checks.setdefault(key, holds)

    def check_at_most(self, needed: Size, length: Size) -> None:
        """For an op that fails on too few rows, and would otherwise read the padding."""
        if not needed.at_most(length):
            self.check(("has", needed, length), self.op.LessOrEqual(needed.value(self.op), length.value(self.op)))

    def _stretched(self, value: ir.Value, axis: int, size: Size, length: Size) -> ir.Value:
        """The model is valid only if the size is that length, or 1."""
        op, real = self.op, size.value(self.op)
        self.check(("broadcasts", size, length), op.Or(op.Equal(real, length.value(op)), op.Equal(real, 1)))
        return self.rows(value, axis, op.Min(self.positions(length), op.Sub(real, 1)))


def extreme(value: ir.Value, *, high: bool) -> Any:
    """A number that no element of the value's type is above, or below."""
    if value.dtype == ir.DataType.BOOL:
        return high
    if value.dtype is not None and value.dtype.is_integer():
        return value.dtype.max if high else value.dtype.min
    return np.inf if high else -np.inf


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]
