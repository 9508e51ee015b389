"""TensorRT's ArgMax, ArgMin and Softmax need rank 2 or more, so treat a vector as one row."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import add_constant, insert_before, is_op, replace_value


def raise_vector_rank(node: ir.Node) -> None:
    if not is_op(node, "ArgMax", "ArgMin", "Softmax") or node.graph is None:
        return
    if (vector := node.inputs[0]) is None or vector.shape is None or len(vector.shape) != 1:
        return
    row = insert_before(node, "Reshape", [vector, add_constant(node.graph, np.array([1, -1]))], vector.dtype)
    options = {name: attribute.value for name, attribute in node.attributes.items()} | {"axis": 1}
    result = insert_before(node, node.op_type, [row], node.outputs[0].dtype, **options)
    shape = np.full(node.attributes.get_int("keepdims", 1), -1)
    replace_value(
        node.outputs[0], insert_before(node, "Reshape", [result, add_constant(node.graph, shape)], result.dtype)
    )
