"""The precisions that an ONNX model's own types show."""

from __future__ import annotations

import onnx
from onnx import TensorProto

_FLOATS = {TensorProto.FLOAT16: "FP16", TensorProto.BFLOAT16: "BF16"}
_LEVELS = {TensorProto.INT8: "INT8", TensorProto.UINT8: "INT8", TensorProto.FLOAT8E4M3FN: "FP8"}


def stated_precisions(model: onnx.ModelProto) -> set[str]:
    """Those of its weights, inputs and casts, and of the tensors that it quantises; and FP32."""
    graph = model.graph
    weights = {tensor.name: tensor.data_type for tensor in graph.initializer}
    types = {*weights.values(), *(value.type.tensor_type.elem_type for value in graph.input)}
    types |= {a.i for node in graph.node if node.op_type == "Cast" for a in node.attribute if a.name == "to"}
    quantizing = (node for node in graph.node if node.op_type == "QuantizeLinear" and node.input[0] not in weights)
    levels = {weights.get(name) for node in quantizing for name in node.input[2:]}
    return {
        "FP32",
        *(name for dtype, name in _FLOATS.items() if dtype in types),
        *(name for dtype, name in _LEVELS.items() if dtype in levels),
    }
