"""`RoiAlign`, which TensorRT-RTX lacks, as samples that are then averaged."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.lowering.sampling import FLOAT, Positions, sample, side
from trtkit.onnx.editing import is_op
from trtkit.onnx.ops import Ops


def sample_roi_align(op: Ops, node: ir.Node) -> list[ir.Value] | None:
    """Not where the number of samples follows each box's size, or where their maximum is taken."""
    attributes = node.attributes
    if not is_op(node, "RoiAlign") or attributes.get_string("mode", "avg") != "avg":
        return None
    images, boxes, image_of_box = node.inputs
    if (
        (ratio := attributes.get_int("sampling_ratio", 0)) < 1
        or images is None
        or image_of_box is None
        or images.dtype != FLOAT
    ):
        return None
    centred = attributes.get_string("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    corners = op.Sub(op.rounded(op.Mul(boxes, attributes.get_float("spatial_scale", 1.0))), 0.5 * centred)

    def positions(column: int, axis: int, bins: int) -> Positions:
        start, end = (op.Gather(corners, [index], axis=1) for index in (column, column + 2))
        extent = op.Sub(end, start) if centred else op.Max(op.Sub(end, start), 1.0)
        step, size = op.divided(extent, bins), side(op, images, axis)
        whole, part = np.divmod(np.arange(bins * ratio, dtype=np.float32), ratio)
        at = op.Add(op.Add(start, op.rounded(op.Mul(whole, step))), op.divided(op.Mul(part + 0.5, step), ratio))
        inside = op.And(op.GreaterOrEqual(at, -1.0), op.LessOrEqual(at, size))
        return Positions(op.Min(op.Max(at, 0.0), op.Sub(size, 1.0)), inside)

    height, width = attributes.get_int("output_height", 1), attributes.get_int("output_width", 1)
    ys, xs = positions(1, 2, height), positions(0, 3, width)
    samples = sample(op, images, image_of_box, ys, xs, (height * ratio, width * ratio), "linear")
    return [op.AveragePool(samples, kernel_shape=[ratio, ratio], strides=[ratio, ratio]) if ratio > 1 else samples]
