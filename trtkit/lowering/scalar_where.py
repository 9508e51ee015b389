"""TensorRT cannot choose between two floats where the result becomes a size, as in a resize that keeps the aspect."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import constant_of, is_op
from trtkit.onnx.ops import Ops


def weigh_scalar_where(op: Ops, node: ir.Node) -> list[ir.Value] | None:
    if not is_op(node, "Where") or (condition := node.inputs[0]) is None or condition.shape not in ([], [1]):
        return None
    sides = [constant_of(value) for value in node.inputs[1:]]
    if not all(side is not None and side.dtype == np.float32 and np.isfinite(side).all() for side in sides):
        return None
    weight = op.Cast(op.Where(condition, 1, 0), to=ir.DataType.FLOAT)  # nor can it cast a boolean there
    return [op.Add(op.Mul(weight, sides[0]), op.Mul(op.Sub(1.0, weight), sides[1]))]
