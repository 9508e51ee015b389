"""TensorRT can do nothing with uint8 but cast it, so cast an image before rearranging it."""

from __future__ import annotations

import onnx_ir as ir

from trtkit.onnx.editing import insert_before, is_op, replace_value, sole_consumer
from trtkit.onnx.exclusion import is_excluded

_REARRANGING = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Gather", "Expand", "Tile")


def cast_uint8_first(cast: ir.Node) -> None:
    if not is_op(cast, "Cast") or (source := cast.inputs[0]) is None or source.dtype != ir.DataType.UINT8:
        return
    chain: list[ir.Node] = []
    while (
        (node := source.producer()) is not None
        and is_op(node, *_REARRANGING)
        and not is_excluded(node)
        and sole_consumer(source) is not None
        and node.inputs[0] is not None
    ):
        chain.append(node)
        source = node.inputs[0]
    if not chain or (dtype := cast.outputs[0].dtype) is None:
        return
    early = insert_before(chain[-1], "Cast", [source], dtype, to=dtype)
    early.shape = source.shape
    chain[-1].replace_input_with(0, early)
    for node in chain:
        node.outputs[0].type = ir.TensorType(dtype)
    replace_value(cast.outputs[0], chain[0].outputs[0])
