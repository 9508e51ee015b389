"""Pool crops before they are turned into the layout of a convolution, which takes longer than sampling them."""

from __future__ import annotations

import itertools

import onnx_ir as ir

from trtkit.onnx.editing import is_op, reads, static_shape
from trtkit.onnx.ops import Ops

_HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
_CHANNELS_FIRST = [1, 0, 2, 3]


def pool_crops_in_place(op: Ops, node: ir.Node) -> list[ir.Value] | None:
    if not is_op(node, "MaxPool") or len(node.outputs) > 1 or (crops := node.inputs[0]) is None:
        return None
    stated = {name: list(a.value) for name, a in node.attributes.items() if name in ("pads", "dilations", *_HALVING)}
    plain = _HALVING | {"pads": [0] * 4, "dilations": [1, 1]}
    shape = static_shape(crops)
    if shape is None or {**plain, "strides": [1, 1], **stated} != plain or shape[2] % 2 or shape[3] % 2:
        return None
    order, value = list(range(4)), crops
    while (source := value.producer()) is not None and is_op(source, "Transpose", "Reshape"):
        value = reads(source)[0]
        if source.op_type == "Transpose" and source.outputs[0] is crops:
            order, crops = [source.attributes.get_ints("perm", (3, 2, 1, 0))[axis] for axis in order], value
        elif source.op_type == "Transpose":
            return None
        elif static_shape(value) == static_shape(crops):  # reshapes that undo each other
            crops = value
    if order != _CHANNELS_FIRST or not is_op(source, "GridSample"):
        return None
    corners = [op.Slice(crops, list(start), shape[2:], [2, 3], [2, 2]) for start in itertools.product((0, 1), repeat=2)]
    return [op.Transpose(op.Max(*corners), perm=_CHANNELS_FIRST)]
