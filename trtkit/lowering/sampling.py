"""Read images at computed positions, for the ops that crop boxes out of them."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from trtkit.onnx.ops import Ops

FLOAT = ir.DataType.FLOAT
_FAR_OUTSIDE = -4.0  # where GridSample, whose image spans -1 to 1, gives zeros


class Positions(NamedTuple):
    """Along one axis, as [boxes, samples]."""

    pixels: ir.Value  # from 0 to the last pixel, wherever they are inside
    inside: ir.Value


def side(op: Ops, images: ir.Value, axis: int) -> ir.Value:
    return op.Cast(op.size(images, axis), to=FLOAT)


def sample(
    op: Ops, images: ir.Value, image_of_box: ir.Value, ys: Positions, xs: Positions, size: tuple[int, int], mode: str
) -> ir.Value:
    """From [batch, channels, height, width] to [boxes, channels, *size], with zeros outside."""
    channels, width = op.size(images, 1), side(op, images, 3)
    # GridSample takes one grid for each image, so the batch becomes one tall image.
    tall = op.Reshape(op.Transpose(images, perm=[1, 0, 2, 3]), op.vector(1, channels, -1, op.size(images, 3)))
    # A constant for a batch of one: TensorRT fails to build a product of zeros and a size that varies.
    height = op.Cast(op.Mul(op.Min(op.Sub(op.size(images, 0), 1), 1), op.size(images, 2)), to=FLOAT)
    rows = op.Add(ys.pixels, op.Mul(op.Unsqueeze(op.Cast(image_of_box, to=FLOAT), axes=[1]), height))

    def normalised(pixels: ir.Value, inside: ir.Value, extent: ir.Value) -> ir.Value:
        return op.Where(inside, op.Sub(op.Div(op.Add(op.Mul(pixels, 2.0), 1.0), extent), 1.0), _FAR_OUTSIDE)

    y = op.Unsqueeze(normalised(rows, ys.inside, side(op, tall, 2)), axes=[2, 3])
    x = op.Unsqueeze(normalised(xs.pixels, xs.inside, width), axes=[1, 3])
    grid = op.Reshape(op.Where([True, False], x, y), [1, -1, size[1], 2])
    if mode == "linear" and op.opset < 20:
        mode = "bilinear"
    crops = op.Reshape(op.GridSample(tall, grid, mode=mode), op.vector(channels, -1, *size))
    return op.Transpose(crops, perm=[1, 0, 2, 3])
