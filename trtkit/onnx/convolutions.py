"""A quick look at a packed model's convolutions."""

from __future__ import annotations

import onnx

from trtkit.mapped import PackedModel


def has_fp32_convolution(model: PackedModel) -> bool:
    """One whose kernel has no stated type counts."""
    return _has_one(onnx.ModelProto.FromString(model.content).graph, set())


def _has_one(graph: onnx.GraphProto, halves: set[str]) -> bool:
    sixteen = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    halves = halves | {tensor.name for tensor in graph.initializer if tensor.data_type in sixteen}
    halves |= {value.name for value in (*graph.input, *graph.value_info) if value.type.tensor_type.elem_type in sixteen}
    return any(
        node.input[1] not in halves
        if node.op_type in ("Conv", "ConvTranspose")
        else any(_has_one(attribute.g, halves) for attribute in node.attribute if attribute.HasField("g"))
        for node in graph.node
    )
