"""`SelectBoxes` as a loop, which is always exact: pick the best box of any class, suppress its rivals, and repeat."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.nms.operands import NONE, Operands, Selection
from trtkit.nms.overlap import iou, upright
from trtkit.onnx.ops import Ops

FLOAT, INT32, INT64, BOOL = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64, ir.DataType.BOOL


def select_greedily(op: Ops, given: Operands, *, maybe_soft: bool) -> Selection:
    scores = op.Transpose(given.scores, perm=[0, 2, 1])
    corners = op.Transpose(given.boxes, perm=[0, 2, 1, 3])
    wanted = op.Cast(op.Transpose(given.wanted, perm=[0, 2, 1]), to=INT32)
    batch, class_count, row_count = (op.size(scores, axis) for axis in range(3))
    last_box = op.Cast(op.Sub(op.size(corners, 1), 1), to=INT32)
    classes, rows, slots = (op.Cast(op.Range(0, end, 1), to=INT32) for end in (class_count, row_count, given.total))
    per_class, total = (op.Cast(op.Min(limit, 2**31 - 1), to=INT32) for limit in (given.per_class, given.total))
    # The kind of suppression becomes a factor, since TensorRT-RTX fails to build logic on a constant that is false.
    soft = op.Relu(op.Sign(given.sigma))
    iou_threshold = op.Add(given.iou_threshold, op.Mul(soft, 2.0))
    scale = op.Div(op.Mul(soft, -0.5), op.Add(op.Abs(given.sigma), op.Sub(1.0, soft)))
    candidates = op.Greater(scores, given.score_threshold)

    def turn(op: Ops, _: ir.Value, __: ir.Value, *state: ir.Value) -> list[ir.Value]:
        """It never reads a variable's next value: with that, TensorRT-RTX ends each class one box early."""
        live, taken, found, out_rows, out_classes, out_scores, *decayed = state

        def pick(table: ir.Value, index: ir.Value) -> ir.Value:
            return op.GatherND(table, op.Cast(index, to=INT64), batch_dims=1)

        def first(values: ir.Value, numbers: ir.Value) -> ir.Value:
            return op.ReduceMin(op.Where(op.Equal(values, best), numbers, op.ReduceMax(numbers)), axes=[1])

        tops = op.Where(op.Less(taken, per_class), op.ReduceMax(live, axes=[2], keepdims=0), NONE)
        best = op.ReduceMax(tops, axes=[1])
        label = first(tops, classes)
        rivals = pick(live, label)
        row = first(rivals, rows)
        # A turn after the last one changes nothing, as images of a batch end at different turns.
        active = op.And(op.Greater(best, NONE), op.Less(found, total))

        kind = op.Min(label, last_box)
        class_corners = pick(corners, kind)
        chosen = upright(op, op.Unsqueeze(pick(class_corners, row), axes=[1]))
        overlap = iou(op, chosen, upright(op, class_corners), given.epsilon)
        is_label = op.Equal(classes, label)
        in_class = op.Unsqueeze(is_label, axes=[2])
        beaten = op.Greater(overlap, iou_threshold)
        if maybe_soft:
            current = pick(decayed[0], label)
            best = op.GatherElements(current, op.Cast(row, to=INT64), axis=1)
            current = op.Mul(current, op.Exp(op.Mul(op.Mul(scale, overlap), overlap)))
            decayed = [op.Where(in_class, op.Unsqueeze(current, axes=[1]), decayed[0])]
            # Decay raises a negative score, but TensorFlow leaves such a box at its place in the queue.
            rivals = op.Min(rivals, current)
            beaten = op.Or(beaten, op.LessOrEqual(rivals, given.score_threshold))

        taken = op.Add(taken, op.Cast(op.And(is_label, active), to=INT32))
        rivals = op.Where(op.Or(beaten, op.Equal(rows, row)), NONE, rivals)
        live = op.Where(in_class, op.Unsqueeze(rivals, axes=[1]), live)

        is_wanted = op.GatherElements(pick(wanted, kind), op.Cast(row, to=INT64), axis=1)
        returned = op.And(active, op.Greater(is_wanted, np.int32(0)))
        here = op.And(returned, op.Equal(slots, found))
        found = op.Add(found, op.Cast(returned, to=INT32))
        again = op.ReduceMax(op.Cast(active, to=INT32), keepdims=0)
        results = (op.Where(here, new, old) for new, old in ((row, out_rows), (label, out_classes), (best, out_scores)))
        return [op.Greater(again, np.int32(0)), live, taken, found, *results, *decayed]

    def zeros(dtype: type, width: ir.Value | int) -> ir.Value:
        return op.Expand(np.zeros((1, 1), dtype), op.vector(batch, width))

    start = [
        (op.Where(candidates, scores, NONE), FLOAT, 3),
        *((zeros(np.int32, width), INT32, 2) for width in (class_count, 1, given.total, given.total)),
        (zeros(np.float32, given.total), FLOAT, 2),
        *[(scores, FLOAT, 3)] * maybe_soft,
    ]
    arguments = [op.argument(INT64, 0), op.argument(BOOL, 0), *(op.argument(dtype, rank) for _, dtype, rank in start)]
    ends = op.Loop(None, True, *(value for value, _, _ in start), body=op.body(arguments, turn), outputs=len(start))
    found, out_rows, out_classes = (op.Cast(value, to=INT64) for value in ends[2:5])
    return Selection(out_rows, out_classes, ends[5], op.Squeeze(found, axes=[1]))
