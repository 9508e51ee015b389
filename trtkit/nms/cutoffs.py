"""Read a detector's cut-offs from its graph."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from trtkit.cutoffs import Cutoffs
from trtkit.nms.operands import Operands, is_selection
from trtkit.onnx.editing import constant_of, is_op, nested_nodes, reads


def find_cutoffs(graph: ir.Graph) -> Cutoffs | None:
    """Those of the last stage of NMS, as far as its nodes agree on them."""
    stages: dict[ir.Node | None, int] = {}
    by_stage: dict[int, list[ir.Node]] = {}
    for node in graph:
        found = [inner for inner in nested_nodes(node) if is_selection(inner) or is_op(inner, "NonMaxSuppression")]
        stages[node] = max((stages.get(value.producer(), 0) for value in reads(node)), default=0) + bool(found)
        if found:
            by_stage.setdefault(stages[node], []).extend(found)
    if not by_stage:
        return None
    columns = zip(*map(_limits, by_stage[max(by_stage)]), strict=True)
    score, overlap, per_class, total = (column[0] if len(set(column)) == 1 else None for column in columns)
    return Cutoffs(score, overlap, per_class, total, two_stage=max(by_stage) > 1)


def _limits(node: ir.Node) -> list[Any]:
    if is_selection(node):
        given = Operands(*node.inputs)
        values = [given.score_threshold, given.iou_threshold, given.per_class, given.total]
    else:
        per_class, overlap, score = [*node.inputs[2:], None, None, None][:3]
        values = [score, overlap, per_class, None]
    arrays = map(constant_of, values)
    return [array.item() if array is not None and abs(array.item()) < float("inf") else None for array in arrays]
