"""Fold batch norm, and any other per-channel scale and shift, into the convolution before it.

The weights are then rounded to a lower precision once, and no unnormalised result is left to overflow.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import add_constant, constant_of, is_op, replace_value, sole_consumer, written
from trtkit.onnx.exclusion import is_excluded
from trtkit.onnx.origins import absorb
from trtkit.tensors import Array


def fold_affine_into_conv(conv: ir.Node) -> None:
    if not is_op(conv, "Conv") or (graph := conv.graph) is None:
        return
    weights, has_bias = constant_of(conv.inputs[1]), len(conv.inputs) > 2 and conv.inputs[2] is not None
    if weights is None or weights.dtype != np.float32:
        return
    bias = constant_of(conv.inputs[2]) if has_bias else np.zeros(len(weights))
    if bias is None:
        return

    gain, folded = np.ones(len(weights)), False
    while (node := sole_consumer(conv.outputs[0])) is not None and not is_excluded(node):
        affine = _as_affine(node, conv.outputs[0], weights)
        if affine is None or not np.isfinite(affine).all():
            break
        gain, bias, folded = gain * affine[0], bias * affine[0] + affine[1], True
        absorb(conv, node)
        replace_value(node.outputs[0], conv.outputs[0])
        graph.remove(node, safe=True)
    if folded:
        weights = weights * gain.astype(np.float32).reshape(-1, *[1] * (weights.ndim - 1))
        conv.resize_inputs(3)
        conv.replace_input_with(1, add_constant(graph, weights, f"{conv.name}/weights"))
        conv.replace_input_with(2, add_constant(graph, bias.astype(np.float32), f"{conv.name}/bias"))


def _as_affine(node: ir.Node, source: ir.Value, weights: Array) -> tuple[Array, Array] | None:
    """The scale and the shift that `node` applies to each channel of `source`, if that is all it does."""
    constants = [constant_of(value) for value in node.inputs if value is not source]
    operands = [constant.astype(np.float64) for constant in constants if constant is not None]
    if len(operands) != len(constants) or len(written(node)) != 1:
        return None
    ones, zeros = np.ones(len(weights)), np.zeros(len(weights))
    if is_op(node, "BatchNormalization") and not node.attributes.get_int("training_mode", 0):
        if any(operand.shape != ones.shape for operand in operands):
            return None
        gamma, beta, mean, variance = operands
        scale = gamma / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        return scale, beta - mean * scale
    if not is_op(node, "Mul", "Add") or operands[0].ndim > weights.ndim:
        return None
    shape = (1,) * (weights.ndim - operands[0].ndim) + operands[0].shape
    if shape[1] not in (1, len(weights)) or operands[0].size != shape[1]:
        return None
    per_channel = operands[0].reshape(-1) * ones
    return (per_channel, zeros) if node.op_type == "Mul" else (ones, per_channel)
