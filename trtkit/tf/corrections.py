"""Stand in for tf2onnx where it gets an op wrong or lacks it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from trtkit.onnx.editing import OWN_DOMAIN, is_op
from trtkit.onnx.origins import chief_origin
from trtkit.optional import require
from trtkit.tensors import Array
from trtkit.tf.editing import SELECT_BOXES

tf2onnx = require("tf2onnx", extra="tensorflow")
require("tf2onnx.convert", extra="tensorflow")  # which imports the rest of it

_WHERE_TYPES = (
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.FLOAT16,
    onnx.TensorProto.DOUBLE,
    onnx.TensorProto.INT32,
    onnx.TensorProto.INT64,
)


def correct_ops(graph: Any, nodes: list[Any]) -> list[Any]:
    """A tf2onnx rewriter, which runs before its own translation."""
    for node in list(nodes):
        if node.type in _CORRECTIONS and not node.skip_conversion:
            _CORRECTIONS[node.type](graph, node)
    return graph.get_nodes()


def _floor_mod(graph: Any, node: Any) -> None:
    """tf2onnx rounds integer quotients towards zero. ONNX's Mod has TensorFlow's sign."""
    if _dtype(graph, node).kind == "i":
        _become(graph, node, "Mod", list(node.input))


def _floor_div(graph: Any, node: Any) -> None:
    if _dtype(graph, node).kind == "i":
        dividend, divisor = node.input
        exact = _helper(graph, node, "Sub", dividend, _helper(graph, node, "Mod", dividend, divisor))
        _become(graph, node, "Div", [exact, divisor])


def _one_hot(graph: Any, node: Any) -> None:
    """A negative index selects nothing in TensorFlow, as one past the end does in ONNX."""
    if (dtype := _dtype(graph, node)).kind == "i":
        index, depth = node.input[:2]
        negative = _helper(graph, node, "Less", index, _constant(graph, node, np.zeros((), dtype)))
        past_end = _helper(graph, node, "Cast", depth, to=onnx.helper.np_dtype_to_tensor_dtype(dtype))
        graph.replace_input(node, index, _helper(graph, node, "Where", negative, past_end, index), 0)
        graph.copy_shape(index, node.input[0])


def _erfc(graph: Any, node: Any) -> None:
    """Keras's exact GELU uses it."""
    one = _constant(graph, node, np.ones((), _dtype(graph, node)))
    _become(graph, node, "Sub", [one, _helper(graph, node, "Erf", node.input[0])])


def _resize(graph: Any, node: Any) -> None:
    """tf2onnx turns fixed sizes into scales, whose rounding can lose a row or pick the wrong pixel."""
    before = (graph.get_shape(node.input[0]) or [-1] * 4)[1:3]
    if -1 in before or not node.inputs[1].is_const():
        return
    sizes = list(zip(before, node.inputs[1].get_tensor_value(), strict=True))
    if all(new % old == 0 for old, new in sizes):
        return
    if node.type != "ResizeNearestNeighbor":
        # It keeps sizes that it does not see to be constant.
        graph.replace_input(node, node.input[1], _helper(graph, node, "Identity", node.input[1]), 1)
        return
    rows, columns = (_constant(graph, node, _nearest_pixels(node, old, new)) for old, new in sizes)
    _become(graph, node, "Gather", [_helper(graph, node, "Gather", node.input[0], rows, axis=1), columns])
    node.attr.clear()
    node.set_attr("axis", 2)


def _nearest_pixels(node: Any, old: int, new: int) -> Array:
    """In float32, as TensorFlow's kernel has it."""
    corners = int(node.get_attr_value("align_corners", 0) and new > 1)
    offset = 0.5 if node.get_attr_value("half_pixel_centers", 0) else 0
    positions = (np.arange(new, dtype=np.float32) + offset) * (np.float32(old - corners) / np.float32(new - corners))
    return np.minimum(np.floor(positions.astype(np.float64) + 0.5 * corners), old - 1).astype(np.int64)


def _select(graph: Any, node: Any) -> None:
    """tf2onnx multiplies both sides by a mask and adds them, so an infinity on the side not taken gives NaN."""
    condition, *sides = node.input
    if graph.get_dtype(sides[0]) not in _WHERE_TYPES:
        return
    if node.type == "Select":  # its condition may choose whole rows
        ranks = [graph.get_rank(tensor) for tensor in (condition, node.output[0])]
        if None in ranks:
            return
        if 0 < ranks[0] < ranks[1]:
            condition = _helper(graph, node, "Unsqueeze", condition, _constant(graph, node, np.arange(*ranks)))
    _become(graph, node, "Where", [condition, *sides])


def _crop_and_resize(graph: Any, node: Any) -> None:
    """The result is float32 whatever the image is."""
    if _dtype(graph, node) != np.float32:
        graph.insert_new_node_on_input(node, "Cast", node.input[0], to=onnx.TensorProto.FLOAT)


def _nms(graph: Any, node: Any) -> None:
    """ONNX's takes only float32."""
    for index, tensor in enumerate(list(node.input)):
        if graph.get_dtype(tensor) == onnx.TensorProto.FLOAT16:
            graph.insert_new_node_on_input(node, "Cast", tensor, input_index=index, to=onnx.TensorProto.FLOAT)


def _own_nms(graph: Any, node: Any) -> None:
    """`express_nms` finishes these."""
    if node.type == "PyFunc" and node.get_attr_str("token") != SELECT_BOXES:
        return
    hard = node.type == "NonMaxSuppressionV5" and node.inputs[5].is_const() and not node.inputs[5].get_tensor_value()
    if hard and _dtype(graph, node) == np.float32:
        return
    node.domain, node.skip_conversion = OWN_DOMAIN, True


def correct_attributes(model: ir.Model) -> None:
    """After the translation, on nodes that know their origins."""
    for node in model.graph.all_nodes():
        # tf.scatter_nd sums the updates of one place.
        if is_op(node, "ScatterND") and chief_origin(node).op == "ScatterNd":
            node.attributes.add(ir.AttrString("reduction", "add"))
        # A nearest crop takes the later of two pixels that are equally near.
        if node.attributes.get_string("coordinate_transformation_mode") == "tf_crop_and_resize":
            node.attributes.add(ir.AttrString("nearest_mode", "round_prefer_ceil"))


def _dtype(graph: Any, node: Any) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.input[0]))


def _constant(graph: Any, node: Any, value: Array) -> str:
    return graph.make_const(tf2onnx.utils.make_name(node.name), value).output[0]


def _helper(graph: Any, node: Any, op_type: str, *inputs: str, **attributes: int) -> str:
    return graph.make_node(op_type, list(inputs), attr=attributes, name=tf2onnx.utils.make_name(node.name)).output[0]


def _become(graph: Any, node: Any, op_type: str, inputs: list[str]) -> None:
    node.type, node.skip_conversion = op_type, True
    graph.replace_inputs(node, inputs)


_CORRECTIONS: dict[str, Callable[[Any, Any], None]] = {
    "FloorMod": _floor_mod,
    "FloorDiv": _floor_div,
    "OneHot": _one_hot,
    "Erfc": _erfc,
    **dict.fromkeys(("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4"), _nms),
    "CropAndResize": _crop_and_resize,
    **dict.fromkeys(("Select", "SelectV2"), _select),
    **dict.fromkeys(("PyFunc", "NonMaxSuppressionV5", "CombinedNonMaxSuppression"), _own_nms),
    **dict.fromkeys(("ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic"), _resize),
}
