"""`Compress` as the `NonZero` and the `Gather` that it stands for, which can be padded."""

from __future__ import annotations

import onnx_ir as ir

from trtkit.onnx.editing import is_op
from trtkit.onnx.ops import Ops


def gather_compressed(op: Ops, node: ir.Node) -> list[ir.Value] | None:
    if not is_op(node, "Compress"):
        return None
    table = node.inputs[0] if "axis" in node.attributes else op.Reshape(node.inputs[0], [-1])
    return [op.Gather(table, op.Squeeze(op.NonZero(node.inputs[1]), axes=[0]), axis=node.attributes.get_int("axis", 0))]
