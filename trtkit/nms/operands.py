"""`SelectBoxes`: the one op that every form of non-maximum suppression becomes."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import onnx_ir as ir

from trtkit.onnx.editing import OWN_DOMAIN, is_op

OP_TYPE = "SelectBoxes"
_LAYOUT = "trtkit.layout"
NONE = float("-inf")  # the score of a box that is no candidate


class Operands(NamedTuple):
    """Each class is suppressed by itself. Equal scores go by class, then by row."""

    boxes: Any  # [batch, rows, 1 or classes, 4]: two opposite corners
    scores: Any  # [batch, rows, classes]
    wanted: Any  # [batch, rows, 1 or classes]: any other box suppresses and fills its class, but is not returned
    per_class: Any
    total: Any
    iou_threshold: Any
    score_threshold: Any
    sigma: Any = 0.0  # above 0, overlaps lower a score instead of removing the box
    epsilon: Any = 0.0  # added to the union's area


class Layout(NamedTuple):
    """The sizes of a selection that are proved not to vary."""

    rows: int | None
    classes: int
    boxes_per_row: int
    total: int


class Selection(NamedTuple):
    """The best boxes first, as [batch, total] with zeros after the count."""

    rows: ir.Value
    classes: ir.Value
    scores: ir.Value
    found: ir.Value  # [batch]


def set_layout(node: ir.Node | None, layout: Layout) -> None:
    assert node is not None
    node.metadata_props[_LAYOUT] = json.dumps(layout)


def layout_of(node: ir.Node) -> Layout | None:
    """A selection needs one to join an engine."""
    return Layout(*json.loads(node.metadata_props[_LAYOUT])) if _LAYOUT in node.metadata_props else None


def is_selection(node: ir.Node | None) -> bool:
    return node is not None and (node.domain, node.op_type) == (OWN_DOMAIN, OP_TYPE)


def is_suppression(node: ir.Node) -> bool:
    return is_selection(node) or is_op(node, "NonMaxSuppression")
