"""Raise a model from opset 13 to the first with FP8 and with FP16 scales. ONNX's converter would drop its functions."""

from __future__ import annotations

import onnx_ir as ir

from trtkit.onnx.editing import is_op

OPSET, IR_VERSION = 19, 9


def raise_opset(model: ir.Model) -> None:
    model.ir_version = max(model.ir_version, IR_VERSION)
    bodies: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for body in bodies:
        if (old := body.opset_imports.get("", OPSET)) < OPSET:
            for node in list(body.all_nodes()):
                _restate(node, old)
            body.opset_imports[""] = OPSET


def _restate(node: ir.Node, old: int) -> None:
    if old < 16 and is_op(node, "RoiAlign"):
        node.attributes.add(ir.AttrString("coordinate_transformation_mode", "output_half_pixel"))
    if old < 18 and is_op(node, "Split") and not any(node.inputs[1:]):
        node.attributes.add(ir.AttrInt64("num_outputs", len(node.outputs)))
    if old < 18 and not node.domain and node.op_type.startswith("Reduce") and "axes" in node.attributes:
        name = f"{node.outputs[0].name}/axes"
        axes = ir.node("Constant", [], {"value": ir.tensor(node.attributes.pop("axes").as_ints(), ir.DataType.INT64)})
        axes.name = axes.outputs[0].name = name
        node.prepend(axes)
        node.resize_inputs(2)
        node.replace_input_with(1, axes.outputs[0])
