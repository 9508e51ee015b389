"""TensorRT takes a Slice with no axes to mean every axis, where ONNX means as many as there are starts."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import add_constant, is_op, static_shape


def state_slice_axes(node: ir.Node) -> None:
    if not is_op(node, "Slice") or len(node.inputs) < 3 or any(node.inputs[3:4]) or node.graph is None:
        return
    if (starts := node.inputs[1]) is not None and starts.dtype is not None and (shape := static_shape(starts)):
        node.resize_inputs(max(len(node.inputs), 4))
        node.replace_input_with(3, add_constant(node.graph, np.arange(shape[0], dtype=starts.dtype.numpy())))
