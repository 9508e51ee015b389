"""Estimate how much arithmetic a node does."""

from __future__ import annotations

import math
from collections.abc import Callable

import onnx_ir as ir

from trtkit.onnx.editing import is_op, nested_nodes, static_shape, written
from trtkit.onnx.opaque import is_tensorflow

_NO_ARITHMETIC = (
    *("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Shape", "Size", "Constant"),
    *("Concat", "Slice", "Split", "Gather", "Expand", "Tile", "Pad"),
)


def count_flops(node: ir.Node, typical: Callable[[ir.Value], ir.Value]) -> int:
    """Two for each multiply-add of a matrix product, else one for each element. A loop counts as one turn."""
    if is_tensorflow(node):
        from trtkit.tf import piece

        return piece.count_flops(node, [value and typical(value) for value in node.inputs])

    def shape(value: ir.Value | None) -> list[int]:
        sizes = None if value is None else typical(value).shape
        return [size if isinstance(size, int) else 1 for size in sizes or ()]

    return sum(_flops(inner, [*map(shape, inner.inputs)], shape(inner.outputs[0])) for inner in nested_nodes(node))


def is_sized_at_run_time(node: ir.Node, typical: Callable[[ir.Value], ir.Value]) -> bool:
    """Whether `count_flops` may fall short."""
    return (
        is_tensorflow(node)
        or is_op(node, "Loop", "Scan")
        or any(static_shape(typical(value)) is None for value in written(node))
    )


def _flops(node: ir.Node, inputs: list[list[int]], output: list[int]) -> int:
    if is_op(node, *_NO_ARITHMETIC):
        return 0
    if is_op(node, "Conv", "ConvTranspose"):
        return 2 * math.prod(output if node.op_type == "Conv" else inputs[0]) * math.prod(inputs[1][1:])
    if is_op(node, "MatMul", "Gemm"):
        depth = inputs[0][:1] if node.attributes.get_int("transA", 0) else inputs[0][-1:]
        return 2 * math.prod(output) * math.prod(depth)
    if is_op(node, "LSTM", "GRU", "RNN"):
        return 2 * math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
    return max(map(math.prod, [output, *inputs]))
