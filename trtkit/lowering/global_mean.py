"""TensorRT copies an image to another layout for a global pooling, but not for one with a window."""

from __future__ import annotations

import onnx_ir as ir

from trtkit.onnx.editing import is_op, static_shape
from trtkit.onnx.ops import Ops

# Only many small images, such as a detector's crops, give a windowed pooling enough to do at once.
_MOST_PIXELS, _FEWEST_IMAGES = 64, 40


def window_global_mean(op: Ops, node: ir.Node) -> list[ir.Value] | None:
    if not is_op(node, "GlobalAveragePool") or (images := node.inputs[0]) is None:
        return None
    shape = static_shape(images) or ()
    if len(shape) != 4 or shape[0] < _FEWEST_IMAGES or shape[2] * shape[3] > _MOST_PIXELS:
        return None
    return [op.AveragePool(images, kernel_shape=list(shape[2:]))]
