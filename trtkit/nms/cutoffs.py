"""Read a detector's cut-offs from its graph."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from trtkit.cutoffs import Cutoffs
from trtkit.nms.operands import Operands, is_selection
from trtkit.nms.stages import nms_stages
from trtkit.onnx.editing import constant_of


def find_cutoffs(graph: ir.Graph) -> Cutoffs | None:
    """Those of the last stage of NMS, as far as its nodes agree on them."""
    if not (stages := nms_stages(graph)):
        return None
    columns = zip(*map(_limits, stages[-1]), strict=True)
    score, overlap, per_class, total = (column[0] if len(set(column)) == 1 else None for column in columns)
    return Cutoffs(score, overlap, per_class, total, two_stage=len(stages) > 1)


def _limits(node: ir.Node) -> list[Any]:
    if is_selection(node):
        given = Operands(*node.inputs)
        values = [given.score_threshold, given.iou_threshold, given.per_class, given.total]
    else:
        per_class, overlap, score = [*node.inputs[2:], None, None, None][:3]
        values = [score, overlap, per_class, None]
    arrays = map(constant_of, values)
    return [array.item() if array is not None and abs(array.item()) < float("inf") else None for array in arrays]
