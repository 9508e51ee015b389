"""`SelectBoxes` as an ONNX function, so that a model that holds it runs on any ONNX runtime."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from trtkit.nms.greedy import select_greedily
from trtkit.nms.operands import NONE, OP_TYPE, Operands, Selection
from trtkit.onnx.editing import OWN_DOMAIN, OWN_VERSION
from trtkit.onnx.ops import Ops

_RESULTS = [(ir.DataType.INT64, 2), (ir.DataType.INT64, 2), (ir.DataType.FLOAT, 2), (ir.DataType.INT64, 1)]


def select_boxes(model: ir.Model, op: Ops, given: Operands) -> Selection:
    """Add a call, and to the model the function if it lacks it."""
    if (OWN_DOMAIN, OP_TYPE, "") not in model.functions:
        model.opset_imports[OWN_DOMAIN] = OWN_VERSION
        model.ir_version = max(model.ir_version, 8)  # the first with functions
        model.functions[OWN_DOMAIN, OP_TYPE, ""] = _function(op.opset)
    return Selection(*op.node(OP_TYPE, *given, domain=OWN_DOMAIN, outputs=len(_RESULTS)))


def _function(opset: int) -> ir.Function:
    serials = itertools.count()
    op = Ops(opset, lambda kind: f"{OP_TYPE}/{kind}_{next(serials)}", lambda node: node.outputs)
    graph = op.body([ir.Value(name=name) for name in Operands._fields], _select)
    graph.opset_imports[""] = opset
    return ir.Function(OWN_DOMAIN, OP_TYPE, graph=graph, attributes=[])


def _select(op: Ops, *operands: ir.Value) -> Sequence[ir.Value]:
    given = Operands(*operands)
    # One more row, which is no candidate, gives even an empty input something to gather from.
    given = given._replace(
        boxes=op.Pad(given.boxes, [0, 0, 0, 0, 0, 1, 0, 0]),
        scores=op.Pad(given.scores, [0, 0, 0, 0, 1, 0], NONE),
        wanted=op.Cast(op.Pad(op.Cast(given.wanted, to=ir.DataType.INT32), [0, 0, 0, 0, 1, 0]), to=ir.DataType.BOOL),
    )
    return op.If(
        op.And(op.LessOrEqual(given.sigma, 0.0), op.Equal(given.epsilon, 0.0)),
        then_branch=op.body([], lambda op: _with_onnx_nms(op, given)),
        else_branch=op.body([], lambda op: select_greedily(op, given, maybe_soft=True)),
        outputs=len(_RESULTS),
    )


def _with_onnx_nms(op: Ops, given: Operands) -> Selection:
    batch, row_count = op.size(given.scores, 0), op.size(given.scores, 1)
    kinds = op.size(given.boxes, 2)
    # Classes with boxes of their own are taken for further images.
    boxes = op.Reshape(op.Transpose(given.boxes, perm=[0, 2, 1, 3]), op.vector(-1, row_count, 4))
    scores = op.Reshape(op.Transpose(given.scores, perm=[0, 2, 1]), op.vector(op.Mul(batch, kinds), -1, row_count))
    limits = (op.Reshape(limit, [1]) for limit in (given.per_class, given.iou_threshold, given.score_threshold))
    chosen = op.NonMaxSuppression(boxes, scores, *limits)

    group, label, rows = (op.Gather(chosen, column, axis=1) for column in range(3))
    image, kind = op.Div(group, kinds), op.Mod(group, kinds)
    wanted = op.Gather(
        op.Reshape(given.wanted, [-1]), op.Add(op.Mul(op.Add(op.Mul(image, row_count), rows), kinds), kind)
    )
    mine = op.And(wanted, op.Equal(image, op.Unsqueeze(op.Range(0, batch, 1), axes=[1])))
    ranked = op.Pad(op.Where(mine, op.GatherND(scores, chosen), NONE), op.vector(0, 0, 0, op.Add(given.total, 1)), NONE)
    best, places = op.TopK(ranked, op.vector(given.total), axis=1, outputs=2)
    filled = op.Greater(best, NONE)

    def arranged(values: ir.Value) -> ir.Value:
        return op.Where(filled, op.Gather(op.Pad(values, op.vector(0, op.Add(given.total, 1))), places), 0)

    found = op.ReduceSum(op.Cast(filled, to=ir.DataType.INT64), axes=[1], keepdims=0)
    return Selection(arranged(rows), arranged(op.Add(label, kind)), op.Where(filled, best, 0.0), found)
