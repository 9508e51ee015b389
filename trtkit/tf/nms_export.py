"""Express in ONNX the forms of NMS that tf2onnx cannot. They pass through it as nodes of trtkit's domain."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from trtkit.nms.function import select_boxes
from trtkit.nms.operands import Operands
from trtkit.onnx.editing import OWN_DOMAIN, discard, replace_value
from trtkit.onnx.ops import Ops, OpsBefore

FLOAT, INT32, INT64 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64


def express_nms(model: ir.Model) -> None:
    forms = {"PyFunc": _merged, "NonMaxSuppressionV5": _soft, "CombinedNonMaxSuppression": _combined}
    for node in [node for node in model.graph.all_nodes() if node.domain == OWN_DOMAIN]:
        results = forms[node.op_type](model, op := OpsBefore(model, node), node)
        results[0].producer().metadata_props.update(node.metadata_props)  # type: ignore[union-attr]
        for old, result in zip(node.outputs, results, strict=True):
            copy = op.Identity(result)
            copy.type = old.type
            replace_value(old, copy)
        discard(node)


def _merged(model: ir.Model, op: Ops, node: ir.Node) -> Sequence[ir.Value]:
    return select_boxes(model, op, Operands(*node.inputs))


def _soft(model: ir.Model, op: Ops, node: ir.Node) -> Sequence[ir.Value]:
    boxes, scores, limit, *thresholds = node.inputs
    assert scores is not None
    dtype, padded = scores.dtype or FLOAT, node.attributes.get_int("pad_to_max_output_size", 0)
    limit = op.Cast(limit, to=INT64) if padded else op.Min(op.Cast(limit, to=INT64), op.size(scores, 0))
    boxes, scores = (op.Unsqueeze(op.Cast(table, to=FLOAT), axes=[0, 2]) for table in (boxes, scores))
    thresholds = [op.Cast(threshold, to=FLOAT) for threshold in thresholds]
    chosen = select_boxes(
        model, op, Operands(boxes, scores, op.Expand(True, op.Shape(scores)), limit, limit, *thresholds)
    )
    rows, scores = (op.Squeeze(table, axes=[0]) for table in (chosen.rows, chosen.scores))
    if not padded:
        rows, scores = (op.Slice(table, [0], chosen.found) for table in (rows, scores))
    return op.Cast(rows, to=INT32), op.Cast(scores, to=dtype), op.Cast(op.Squeeze(chosen.found, axes=[0]), to=INT32)


def _combined(model: ir.Model, op: Ops, node: ir.Node) -> Sequence[ir.Value]:
    boxes, scores, per_class, total, *thresholds = node.inputs
    assert boxes is not None and scores is not None
    per_class, total = op.Cast(per_class, to=INT64), op.Cast(total, to=INT64)
    if node.attributes.get_int("pad_per_class", 0):
        total = op.Min(total, op.Mul(per_class, op.size(scores, 2)))
    wanted = op.Expand(True, op.Shape(boxes, end=3))
    chosen = select_boxes(model, op, Operands(boxes, scores, wanted, per_class, total, *thresholds))

    kinds = op.Min(chosen.classes, op.Sub(op.size(boxes, 2), 1))
    places = op.Concat(op.Unsqueeze(chosen.rows, axes=[2]), op.Unsqueeze(kinds, axes=[2]), axis=2)
    picked = op.GatherND(op.Pad(boxes, [0, 0, 0, 0, 0, 1, 0, 0]), places, batch_dims=1)  # there may be no box
    if node.attributes.get_int("clip_boxes", 1):
        picked = op.Clip(picked, 0.0, 1.0)
    filled = op.Less(op.Range(0, total, 1), op.Unsqueeze(chosen.found, axes=[1]))
    picked = op.Where(op.Unsqueeze(filled, axes=[2]), picked, 0.0)
    return picked, chosen.scores, op.Cast(chosen.classes, to=FLOAT), op.Cast(chosen.found, to=INT32)
