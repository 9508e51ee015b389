"""`NonZero` with a result of fixed size."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.padding.editor import Editor, operands
from trtkit.padding.sizes import Size, Unknown
from trtkit.padding.values import UnprovenError, capacity

INT32, INT64 = ir.DataType.INT32, ir.DataType.INT64
_BLOCK = 2048  # TensorRT sums a row on one core, so a long one is cut into blocks


def nonzero(edit: Editor, node: ir.Node) -> list[ir.Value]:
    op, value = edit.op, operands(node)[0]
    if not (stored := edit.values.stored_shape(value)):
        raise UnprovenError
    mask = edit.values.declare(op.Cast(value, to=ir.DataType.BOOL), edit.values.padding(value))
    places, count = true_places(edit, mask)
    coordinates = []
    for size in stored[:0:-1]:
        divisor = edit.values.algebra.max(size, 1).value(op)
        coordinates.append(op.Mod(places, divisor))
        places = op.Div(places, divisor)
    rows = (op.Unsqueeze(row, axes=[0]) for row in reversed([*coordinates, places]))
    return [edit.values.declare(op.Concat(*rows, axis=0), [Size(len(stored)), count])]


def true_places(edit: Editor, mask: ir.Value) -> tuple[ir.Value, Size]:
    """Where the flattened mask is true, in order, and how often."""
    op, algebra = edit.op, edit.values.algebra
    real, size = algebra.product(edit.values.shape(mask)), algebra.product(edit.values.stored_shape(mask))
    flat = edit.reshaped(edit.filled(mask, False), [size])
    ones = op.Cast(flat, to=INT32)
    if size.high <= 2 * _BLOCK:
        running, total = op.CumSum(ones, 0), op.ReduceSum(ones, keepdims=0)
    else:
        blocks = algebra.divide(size + _BLOCK, Size(_BLOCK))
        table = edit.reshaped(op.Pad(ones, edit.vector([Size(), blocks.times(_BLOCK) - size])), [blocks, Size(_BLOCK)])
        sums = op.ReduceSum(table, axes=[1])
        running = op.Add(op.CumSum(table, 1), op.Sub(op.CumSum(sums, 0), sums))
        running = op.Slice(op.Reshape(running, [-1]), [0], edit.vector([size]))
        running, total = edit.values.declare(running, [size]), op.ReduceSum(sums, keepdims=0)
    count = Size.of(Unknown(lambda op: op.Cast(total, to=INT64), 0, real.high, True, capacity=size, at_most=(real,)))
    spare = capacity(count)
    targets = op.Where(flat, op.Sub(op.Cast(running, to=INT64), 1), spare.value(op))
    slots = edit.values.declare(op.Expand(np.int32(0), edit.vector([spare + 1])), [spare + 1])
    written = op.ScatterND(slots, op.Unsqueeze(targets, axes=[1]), op.Cast(edit.positions(size), to=INT32))
    return op.Cast(edit.window(written, 0, count), to=INT64), count
