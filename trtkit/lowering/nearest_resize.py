"""TensorRT lacks the coordinate mode that TensorFlow's nearest-neighbour resize is exported with."""

from __future__ import annotations

import onnx_ir as ir

from trtkit.onnx.editing import is_op


def restate_nearest_resize(node: ir.Node) -> None:
    """Flooring `(x + 0.5) / scale` is rounding `(x + 0.5) / scale - 0.5` half up."""
    stated = {"mode": "nearest", "coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    if is_op(node, "Resize") and all(node.attributes.get_string(name) == value for name, value in stated.items()):
        node.attributes.add(ir.AttrString("coordinate_transformation_mode", "half_pixel"))
        node.attributes.add(ir.AttrString("nearest_mode", "round_prefer_ceil"))
