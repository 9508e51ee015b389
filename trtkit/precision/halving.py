"""Rewrite a graph to compute in FP16 or BF16. Its inputs and outputs keep their types."""

from __future__ import annotations

from collections.abc import Collection

import onnx
import onnx_ir as ir

from trtkit.onnx.editing import add_constant, constant_of, convert_output, insert_before, remove_unused, subgraphs

FLOAT = ir.DataType.FLOAT
HALVES = {"BF16": ir.DataType.BFLOAT16, "FP16": ir.DataType.FLOAT16}

# These move or compare values without arithmetic, so they take them in the precision that they come in.
_NEUTRAL = {
    *("Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Tile", "Slice", "Split"),
    *("Gather", "GatherND", "GatherElements", "Shape", "Size", "Cast", "TopK", "ArgMax", "ArgMin"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf"),
}
# These set their result's type by an attribute or by an operand that they do not read.
_UNCONVERTED = {"CastLike", "EyeLike", "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial"}
_UNCONVERTED |= {"QuantizeLinear", "DequantizeLinear"}


def convert_to_half(model: ir.Model, dtype: ir.DataType, keep: Collection[str]) -> None:
    """`keep` names the nodes that stay in FP32."""
    halves: dict[ir.Value, ir.Value] = {}
    computed_in_half: set[ir.Value] = set()
    for node in list(model.graph):
        if node.name in keep or node.domain or node.op_type in _UNCONVERTED or subgraphs(node):
            continue
        operands, results = _convertible(node, model.opset_imports[""])
        if node.op_type in _NEUTRAL and not computed_in_half.issuperset(operands.values()):
            continue
        for index, value in operands.items():
            if value not in halves:
                halves[value] = _to_half(node, value, dtype)
            node.replace_input_with(index, halves[value])
        for half in results:
            half.type = ir.TensorType(dtype)
            # Every result is cast back; the casts that nothing needs are removed below.
            full = convert_output(half, "Cast", FLOAT, to=FLOAT)
            halves[full] = half
            computed_in_half.add(full)
    remove_unused(model)


def _convertible(node: ir.Node, opset: int) -> tuple[dict[int, ir.Value], list[ir.Value]]:
    """The FP32 inputs, by index, that the op also takes in 16 bits, and the outputs that follow their type."""
    if not onnx.defs.has(node.op_type, opset):
        return {}, []
    schema = onnx.defs.get_schema(node.op_type, opset)
    flexible = {c.type_param_str for c in schema.type_constraints if "tensor(float16)" in c.allowed_type_strs}
    operands, changed = {}, set()
    for index, value in enumerate(node.inputs[:1] if node.op_type == "Resize" else node.inputs):
        parameter = schema.inputs[min(index, len(schema.inputs) - 1)].type_str
        if value is not None and value.dtype == FLOAT and parameter in flexible:
            operands[index] = value
            changed.add(parameter)
    results = [
        value
        for index, value in enumerate(node.outputs)
        if value.name and schema.outputs[min(index, len(schema.outputs) - 1)].type_str in changed
    ]
    return operands, results


def _to_half(user: ir.Node, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    if (array := constant_of(value)) is not None and user.graph is not None:
        return add_constant(user.graph, array.astype(dtype.numpy()), f"{value.name}")
    return insert_before(user, "Cast", [value], dtype, to=dtype)
