"""Pools that round up, whose last window may start in the padding.

PyTorch, ONNX Runtime and ONNX from opset 22 leave it out. TensorRT, and ONNX's inference before then, count it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import onnx_ir as ir

from trtkit.onnx.editing import is_op

POOLS = ("MaxPool", "AveragePool", "LpPool")
Size = TypeVar("Size")


def axes_with_a_disputed_window(node: ir.Node) -> list[int]:
    """Those of open size count if any size would have one."""
    if not (is_op(node, *POOLS) and node.attributes.get_int("ceil_mode")):
        return []
    kernel = node.attributes.get_ints("kernel_shape", [])
    strides, dilations = (node.attributes.get_ints(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    pads = node.attributes.get_ints("pads", [0] * 2 * len(kernel))
    disputed = []
    for axis, stride in enumerate(strides):
        span, before, after = (kernel[axis] - 1) * dilations[axis] + 1, pads[axis], pads[len(kernel) + axis]
        size = _size(node, axis + 2)
        overhang = stride - 1 if size is None else -(size + before + after - span) % stride
        disputed += [axis + 2] * (after + overhang >= span)
    return disputed


def without_disputed_windows(node: ir.Node, inferred: Sequence[Size]) -> list[Size | int | None]:
    """The sizes of a pool's result, from those that ONNX inferred."""
    sizes: list[Size | int | None] = list(inferred)
    for axis in axes_with_a_disputed_window(node):
        stride = node.attributes.get_ints("strides", [1] * len(sizes))[axis - 2]
        before, size = node.attributes.get_ints("pads", [0] * len(sizes))[axis - 2], _size(node, axis)
        sizes[axis] = None if size is None else -(-(size + before) // stride)
    return sizes


def _size(node: ir.Node, axis: int) -> int | None:
    shape = node.inputs[0] and node.inputs[0].shape
    return size if shape and isinstance(size := shape[axis], int) else None
