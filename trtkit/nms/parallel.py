"""`SelectBoxes` with no loop: compare all pairs of the best candidates, and say whether that settled the answer."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from trtkit.nms.operands import NONE, Layout, Operands, Selection
from trtkit.nms.overlap import Boxes, iou, upright
from trtkit.nms.shortlist import Shortlist, shortlist
from trtkit.onnx.ops import Ops
from trtkit.tensors import Shape

FLOAT, HALF, INT32, INT64 = ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.INT32, ir.DataType.INT64
BOOL = ir.DataType.BOOL

_CANDIDATES_PER_RESULT = 10
_FEWEST_CANDIDATES, _MOST_CANDIDATES = 256, 3072
_MOST_PAIRS = 1 << 25  # over the whole batch
_ROUNDS = 12


def select_in_parallel(op: Ops, given: Operands, sizes: Layout, typical: Shape) -> tuple[Selection, ir.Value]:
    """The selection, and a scalar that is 1 if it is the exact one and 0 if it may not be.

    Suppression is hard. `typical` is the shape of the scores that it is tuned for.
    """
    scores, places, cut = _candidates(op, given, sizes, typical)
    rows, classes = op.Div(places, sizes.classes), op.Mod(places, sizes.classes)
    box = places if sizes.boxes_per_row > 1 else rows
    boxes = upright(op, op.GatherND(op.Reshape(given.boxes, [0, -1, 4]), op.Unsqueeze(box, axes=[2]), batch_dims=1))
    wanted = op.GatherElements(op.Reshape(given.wanted, [0, -1]), box, axis=1)

    def own(value: ir.Value) -> ir.Value:
        return op.Unsqueeze(value, axes=[2])

    def other(value: ir.Value) -> ir.Value:
        return op.Unsqueeze(value, axes=[1])

    def count_others(related: ir.Value, marked: ir.Value) -> ir.Value:
        return op.ReduceSum(op.Cast(op.And(related, other(marked)), to=FLOAT), axes=[2], keepdims=0)

    # TensorRT does not promise an order among equal scores, so the order is worked out pair by pair.
    order = op.Cast(op.Add(op.Mul(classes, op.size(given.scores, 1)), rows), to=INT32)
    tie_won = op.And(op.Equal(other(scores), own(scores)), op.Less(other(order), own(order)))
    ahead = op.Or(op.Greater(other(scores), own(scores)), tie_won)
    labels = op.Cast(classes, to=INT32)
    rival = op.And(ahead, op.Equal(other(labels), own(labels))) if sizes.classes > 1 else ahead
    overlap = iou(op, Boxes(*map(own, boxes)), Boxes(*map(other, boxes)), given.epsilon)
    threat = op.Cast(op.And(rival, op.Greater(overlap, given.iou_threshold)), to=HALF)

    # The rounds keep too many and too few boxes in turn, so a box on which two of them agree is settled.
    before = kept = op.Not(op.Cast(op.ReduceMax(threat, axes=[2], keepdims=0), to=BOOL))
    for _ in range(_ROUNDS):
        hit = op.ReduceMax(op.Mul(threat, other(op.Cast(kept, to=HALF))), axes=[2], keepdims=0)
        before, kept = kept, op.Not(op.Cast(hit, to=BOOL))
    cut = op.Max(cut, op.ReduceMax(op.Where(op.Xor(before, kept), scores, NONE), axes=[1]))

    per_class = op.Cast(given.per_class, to=FLOAT)
    kept = op.And(kept, op.Greater(scores, cut))
    kept = op.And(kept, op.Less(count_others(rival, kept), per_class))
    returned = op.And(kept, wanted)
    slot = op.Where(returned, count_others(ahead, returned), -1.0)
    fills = op.Equal(other(slot), np.arange(sizes.total, dtype=np.float32)[:, None])

    def arranged(value: ir.Value, lowest: float) -> ir.Value:
        return op.ReduceMax(op.Where(fills, other(value), lowest), axes=[2], keepdims=0)

    def count(marked: ir.Value) -> ir.Value:
        return op.ReduceSum(op.Cast(marked, to=FLOAT), axes=[1])

    found = op.Min(count(returned), float(sizes.total))
    best = op.Cast(arranged(op.Cast(places, to=INT32), np.int32(0)), to=INT64)  # type: ignore[arg-type]
    filled = op.Less(np.arange(sizes.total, dtype=np.float32), found)
    selection = Selection(
        op.Div(best, sizes.classes),
        op.Mod(best, sizes.classes),
        op.Where(filled, arranged(scores, NONE), 0.0),
        op.Cast(op.Squeeze(found, axes=[1]), to=INT64),
    )
    classes_full = op.GreaterOrEqual(count(kept), op.Mul(per_class, float(sizes.classes)))
    exact = op.Or(op.Or(op.Equal(found, float(sizes.total)), classes_full), op.Equal(cut, NONE))
    return selection, op.ReduceMin(op.Cast(exact, to=INT32), keepdims=0)


def _candidates(op: Ops, given: Operands, sizes: Layout, typical: Shape) -> Shortlist:
    scores = op.Reshape(op.Where(op.Greater(given.scores, given.score_threshold), given.scores, NONE), [0, -1])
    affordable = max(math.isqrt(_MOST_PAIRS // max(typical[0], 1)), 2 * sizes.total)
    count = min(max(_CANDIDATES_PER_RESULT * sizes.total, _FEWEST_CANDIDATES), affordable, _MOST_CANDIDATES)
    count, size = 64 * math.ceil(count / 64), typical[1] * sizes.classes
    if sizes.rows is None or size > count:
        return shortlist(op, scores, count, size)
    return Shortlist(scores, op.Expand(np.arange(size), op.Shape(scores)), op.value(NONE))
