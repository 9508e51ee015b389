"""What each ONNX node was in the user's model, so that reports and `exclude` speak in its terms."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple

import onnx_ir as ir

_KEY = "trtkit.origins"
WISH = "trtkit.wish."  # begins the key of what the user has asked of a node


class Origin(NamedTuple):
    name: str
    op: str


def origins(node: ir.Node) -> list[Origin]:
    """The source nodes that this one stands for, the chief one first. By default it stands for itself."""
    if _KEY in node.metadata_props:
        return [Origin(*origin) for origin in json.loads(node.metadata_props[_KEY])]
    return [Origin(node.name or "", node.op_type)]


def chief_origin(node: ir.Node) -> Origin:
    """As `origins(node)[0]`, without reading what may be thousands."""
    if _KEY in node.metadata_props:
        return Origin(*json.JSONDecoder().raw_decode(node.metadata_props[_KEY], 1)[0])
    return Origin(node.name or "", node.op_type)


def set_origins(node: ir.Node, found: Iterable[Origin]) -> None:
    node.metadata_props[_KEY] = json.dumps(list(dict.fromkeys(found)))


def absorb(node: ir.Node, other: ir.Node) -> None:
    """The node now does the other's work too, so what was asked of that holds for it."""
    set_origins(node, origins(node) + origins(other))
    for key, wish in other.metadata_props.items():
        if key.startswith(WISH):
            node.metadata_props.setdefault(key, wish)


def describe(node: ir.Node) -> str:
    name, op = chief_origin(node)
    return f"{name!r} ({op})"
