"""The nodes that can be quantised, and how their weights are laid out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import constant_of, is_op
from trtkit.tensors import Array

PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


@dataclass(frozen=True)
class Layer:
    """A product of a tensor with constant weights."""

    node: ir.Node
    source: ir.Value
    stored: Array

    @classmethod
    def of(cls, node: ir.Node) -> Layer | None:
        if not is_op(node, *PRODUCTS) or (source := node.inputs[0]) is None or source.dtype not in FLOATS:
            return None
        weights = constant_of(node.inputs[1])
        if weights is None or not weights.size or source.const_value is not None:
            return None
        layer = cls(node, source, weights)
        if layer.is_dense:
            return layer if weights.ndim == 2 and not node.attributes.get_int("transA", 0) else None
        return layer if node.op_type == "Conv" or layer.groups == 1 else None

    @property
    def weights(self) -> Array:
        return self.stored.astype(np.float32, copy=False)

    @property
    def is_dense(self) -> bool:
        return is_op(self.node, "MatMul", "Gemm")

    @property
    def groups(self) -> int:
        return self.node.attributes.get_int("group", 1)

    @property
    def output_axis(self) -> int:
        """Of the weights."""
        transposed = self.node.attributes.get_int("transB", 0)
        return 0 if self.node.op_type == "Conv" or transposed else 1

    def peaks(self, weights: Array) -> Array:
        """The largest magnitude of each output channel, shaped to broadcast."""
        others = tuple(axis for axis in range(weights.ndim) if axis != self.output_axis)
        peaks: Array = np.abs(weights).max(axis=others, keepdims=True)
        return peaks

    def by_input(self, weights: Array) -> Array:
        """With a row for each input channel."""
        if self.output_axis == 1:
            return weights.reshape(len(weights), -1)
        grouped = weights.reshape(self.groups, len(weights) // self.groups, weights.shape[1], -1)
        return grouped.swapaxes(1, 2).reshape(self.groups * weights.shape[1], -1)

    def divided(self, gain: Array | None) -> Array:
        """The weights of a dense layer whose input channels are multiplied by `gain`."""
        return self.weights if gain is None else self.weights / np.expand_dims(gain, self.output_axis)


def residual_of(add: ir.Node) -> tuple[ir.Node, int] | None:
    """The convolution whose result an Add takes, and the index of its other operand, which skips that."""
    operands = [value for value in add.inputs if value is not None and value.const_value is None]
    if not is_op(add, "Add") or len(set(operands)) != 2 or any(value.shape is None for value in operands):
        return None
    if len({len(value.shape or ()) for value in operands}) > 1:
        return None
    for index, value in enumerate(operands):
        source = value.producer()
        while source is not None and is_op(source, "BatchNormalization", "Add", "Mul"):
            varying = [operand for operand in source.inputs if operand is not None and operand.const_value is None]
            source = varying[0].producer() if len(varying) == 1 else None
        if source is not None and is_op(source, "Conv"):
            return source, 1 - index
    return None
