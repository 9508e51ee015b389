"""Run suppressions that are alike, such as one for each image or each class, as one batch."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from trtkit.folding.propagate import Propagation
from trtkit.nms.function import select_boxes
from trtkit.nms.operands import Operands, layout_of
from trtkit.nms.stages import nms_stages
from trtkit.onnx.editing import constant_of, discard, replace_value
from trtkit.onnx.exclusion import is_excluded
from trtkit.onnx.ops import OpsBefore

_TABLES = 3  # the operands with a batch axis come first


def batch_selections(model: ir.Model) -> None:
    groups: dict[Hashable, list[ir.Node]] = {}
    for index, stage in enumerate(nms_stages(model.graph)):
        for node in stage:
            if node.graph is model.graph and (kind := _kind(node)) is not None:
                groups.setdefault((index, kind), []).append(node)
    if batches := [nodes for nodes in groups.values() if len(nodes) > 1]:
        for nodes in batches:
            _batch(model, nodes)
        model.graph.sort()


def _kind(node: ir.Node) -> Hashable | None:
    if (layout := layout_of(node)) is None or is_excluded(node):
        return None
    shapes = [value.shape for value in node.inputs[:_TABLES] if value is not None and value.shape is not None]
    limits = [array.item() for value in node.inputs[_TABLES:] if (array := constant_of(value)) is not None]
    known = len(shapes) + len(limits) == len(node.inputs) and not any(shape.has_unknown_dim() for shape in shapes)
    return (layout, *map(str, shapes), *limits) if known and shapes[0].is_static(0) else None


def _batch(model: ir.Model, nodes: list[ir.Node]) -> None:
    op, first = OpsBefore(model, nodes[0], Propagation(model).annotate), nodes[0]
    tables = [op.Concat(*(node.inputs[index] for node in nodes), axis=0) for index in range(_TABLES)]
    size = tables[0].shape[0] // len(nodes)
    for index, result in enumerate(select_boxes(model, op, Operands(*tables, *first.inputs[_TABLES:]))):
        for node, part in zip(nodes, op.Split(result, [size] * len(nodes), outputs=len(nodes)), strict=True):
            replace_value(node.outputs[index], part)
    for node in nodes:
        discard(node)
