"""Decisions on precision that the model itself carries, through its rewrites and into builds for new shapes."""

from __future__ import annotations

import json
from collections.abc import Mapping

import onnx_ir as ir

from trtkit.onnx.editing import name_of, reads, written

_RAISED, _TENSORS = "trtkit.kept_in_{}", "trtkit.outside_fp16"


def raise_node(node: ir.Node, precision: str, reason: str) -> None:
    """Keep it in FP32 or in FP16."""
    node.metadata_props.setdefault(_RAISED.format(precision), reason)


def raised_nodes(model: ir.Model, precision: str) -> dict[str, str]:
    """The reason for each node that is marked to stay in this precision, by node name."""
    key = _RAISED.format(precision)
    found = {name_of(node): node.metadata_props[key] for node in model.graph if key in node.metadata_props}
    return _touching(model) | found if precision == "FP32" else found


def mark_out_of_range(model: ir.Model, above: Mapping[str, float], below: Mapping[str, float]) -> None:
    """By tensor name, which a rewrite that merges nodes keeps; and by node, which one that splits them does."""
    reasons = dict.fromkeys(above, "on the sample data it works with values near or above FP16's largest")
    reasons |= dict.fromkeys(below, "on the sample data it works with a tensor wholly below FP16's range")
    if reasons:
        model.metadata_props[_TENSORS] = json.dumps(reasons)
        touching = _touching(model)
        for node in model.graph:
            if node.name in touching:
                raise_node(node, "FP32", touching[name_of(node)])


def _touching(model: ir.Model) -> dict[str, str]:
    reasons: dict[str, str] = json.loads(model.metadata_props.get(_TENSORS, "{}"))
    return {
        name_of(node): reasons[name_of(value)]
        for node in (model.graph if reasons else ())
        for value in (*reads(node), *written(node))
        if value.name in reasons
    }
