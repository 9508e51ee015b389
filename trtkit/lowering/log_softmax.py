"""TensorRT takes the logarithm of a softmax, which is -Inf once that underflows. Subtract a log-sum instead."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import add_constant, insert_before, is_op, replace_value


def spell_out_log_softmax(node: ir.Node) -> None:
    if not is_op(node, "LogSoftmax") or (graph := node.graph) is None or (logits := node.inputs[0]) is None:
        return
    opset, dtype = graph.opset_imports.get("", 0), logits.dtype
    axes = [node.attributes.get_int("axis", -1 if opset >= 13 else 1)]
    if opset < 13:  # it then covers all later axes too
        if logits.shape is None:
            return
        axes = list(range(axes[0] % len(logits.shape), len(logits.shape)))

    def same_shape(op_type: str, *operands: ir.Value) -> ir.Value:
        result = insert_before(node, op_type, operands, dtype)
        result.shape = logits.shape
        return result

    def reduced(op_type: str, value: ir.Value, operand_since: int) -> ir.Value:
        if opset < operand_since:
            return insert_before(node, op_type, [value], dtype, axes=axes)
        return insert_before(node, op_type, [value, add_constant(graph, np.array(axes))], dtype)

    shifted = same_shape("Sub", logits, reduced("ReduceMax", logits, 18))
    total = insert_before(node, "Log", [reduced("ReduceSum", same_shape("Exp", shifted), 13)], dtype)
    replace_value(node.outputs[0], same_shape("Sub", shifted, total))
