"""Decisions on precision that the model itself carries, through its rewrites and into builds for new shapes."""

from __future__ import annotations

import json
from collections.abc import Mapping

import onnx_ir as ir

from trtkit.onnx.editing import name_of, reads, written
from trtkit.onnx.origins import WISH

_RAISED, _OUT_OF_RANGE = "trtkit.kept_in_{}", "trtkit.outside_fp16"


def raise_node(node: ir.Node, precision: str, reason: str) -> None:
    """Keep it in FP32 or in FP16."""
    node.metadata_props.setdefault(_RAISED.format(precision), reason)


def wish_for(node: ir.Node, precision: str, reason: str) -> None:
    """The same for the user, whose word also holds for a node that this one is folded into."""
    node.metadata_props.setdefault(WISH + precision, reason)


def raised_nodes(model: ir.Model, precision: str) -> dict[str, str]:
    """The reason for each node that is marked to stay in this precision, by node name."""
    return _marked(model, _RAISED.format(precision)) | _marked(model, WISH + precision)


def mark_out_of_range(model: ir.Model, reasons: Mapping[str, str]) -> None:
    """By tensor name, which a rewrite that merges nodes keeps; and by node, which one that splits them does."""
    if reasons:
        model.metadata_props[_OUT_OF_RANGE] = json.dumps(reasons)
        touching = out_of_range_nodes(model)
        for node in model.graph:
            if node.name in touching:
                node.metadata_props[_OUT_OF_RANGE] = touching[name_of(node)]


def out_of_range_tensors(model: ir.Model) -> dict[str, str]:
    return json.loads(model.metadata_props.get(_OUT_OF_RANGE, "{}"))


def out_of_range_nodes(model: ir.Model) -> dict[str, str]:
    """Those that read or write a tensor which FP16 cannot hold."""
    if not (reasons := out_of_range_tensors(model)):
        return {}
    ends = ((node, value) for node in model.graph for value in (*reads(node), *written(node)))
    return {name_of(node): reasons[name_of(v)] for node, v in ends if v.name in reasons} | _marked(model, _OUT_OF_RANGE)


def _marked(model: ir.Model, key: str) -> dict[str, str]:
    return {name_of(node): node.metadata_props[key] for node in model.graph if key in node.metadata_props}
