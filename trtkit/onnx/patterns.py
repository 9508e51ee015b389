"""Match the nodes that compute a value against a tree, looking through `Identity`."""

from __future__ import annotations

from typing import Any, NamedTuple

import onnx_ir as ir

from trtkit.onnx.editing import constant_of, is_op

Found = dict[str, ir.Value]


class Node:
    """An operand is a pattern, a value, or the content of a constant as a list."""

    def __init__(self, op_type: str, *operands: Any, **attributes: Any) -> None:
        self.op_type, self.operands, self.attributes = op_type, operands, attributes


class Capture(NamedTuple):
    """Names a value, which must be the same wherever the name is used."""

    name: str
    pattern: Any = None


class Either(NamedTuple):
    first: Any
    second: Any


def match(pattern: Any, value: ir.Value | None, found: Found | None = None) -> Found | None:
    found = found or {}
    if (value := source(value)) is None:
        return None
    if isinstance(pattern, ir.Value):
        return found if source(pattern) is value else None
    if isinstance(pattern, Either):
        first = match(pattern.first, value, found)
        return match(pattern.second, value, found) if first is None else first
    if isinstance(pattern, Capture):
        if found.get(pattern.name, value) is not value:
            return None
        found = found | {pattern.name: value}
        return found if pattern.pattern is None else match(pattern.pattern, value, found)
    if not isinstance(pattern, Node):
        array = constant_of(value)
        return found if array is not None and array.tolist() == pattern else None
    node = value.producer()
    if node is None or not is_op(node, pattern.op_type) or len(node.inputs) != len(pattern.operands):
        return None
    for name, expected in pattern.attributes.items():
        stated = node.attributes[name].value if name in node.attributes else None
        if (list(stated) if isinstance(stated, tuple) else stated) != expected:
            return None
    for operand, given in zip(pattern.operands, node.inputs, strict=True):
        if (found := match(operand, given, found)) is None:
            return None
    return found


def source(value: ir.Value | None) -> ir.Value | None:
    """What a value is a copy of."""
    while value is not None and (node := value.producer()) is not None and is_op(node, "Identity"):
        value = node.inputs[0]
    return value
