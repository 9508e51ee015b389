"""TensorRT's `TopK` gives at most 3,840 values, so take more in rounds."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import constant_of, is_op
from trtkit.onnx.ops import Ops
from trtkit.padding.rowwise import MOST_AT_ONCE

_MOST_ROUNDS = 32


def top_k_in_rounds(op: Ops, node: ir.Node) -> list[ir.Value] | None:
    if not is_op(node, "TopK") or (count := constant_of(node.inputs[1])) is None or (values := node.inputs[0]) is None:
        return None
    if not 1 < math.ceil(count.item() / MOST_AT_ONCE) <= _MOST_ROUNDS or values.dtype is None:
        return None
    axis, largest = node.attributes.get_int("axis", -1), node.attributes.get_int("largest", 1)
    dtype = values.dtype.numpy()
    if dtype.kind == "f":
        spent, worst = (np.array(end * (-1 if largest else 1), dtype) for end in (np.inf, np.finfo(dtype).max))
    elif dtype.kind == "i":
        spent = np.array(np.iinfo(dtype).min if largest else np.iinfo(dtype).max, dtype)
        worst = np.array(spent + (1 if largest else -1), dtype)
    else:
        return None
    # A value that is taken must rank below every other, so none may have the very last value.
    left = (op.Max if largest else op.Min)(values, worst)
    rounds: list[ir.Value] = []
    for start in range(0, count.item(), MOST_AT_ONCE):
        if rounds:
            left = op.ScatterElements(left, rounds[-1], op.Expand(spent, op.Shape(rounds[-1])), axis=axis)
        rounds.append(
            op.TopK(left, [min(count.item() - start, MOST_AT_ONCE)], axis=axis, largest=largest, outputs=2)[1]
        )
    indices = op.Concat(*rounds, axis=axis)
    return [op.GatherElements(values, indices, axis=axis), indices]
