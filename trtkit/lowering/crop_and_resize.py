"""TensorFlow's `crop_and_resize`. tf2onnx makes it a loop over the boxes, on which TensorRT's parser crashes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from trtkit.lowering.sampling import FLOAT, Positions, sample, side
from trtkit.onnx.editing import constant_of, is_op
from trtkit.onnx.ops import Ops
from trtkit.onnx.patterns import Capture, Either, Node, match

_TO_NCHW, _TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


class _Crop(NamedTuple):
    images: ir.Value
    channels_last: bool
    boxes: ir.Value
    image_of_box: ir.Value
    size: tuple[int, int]
    resize: ir.Node


def sample_crops(op: Ops, loop: ir.Node) -> list[ir.Value] | None:
    if not is_op(loop, "Loop") or (crop := _read(op, loop)) is None:
        return None
    images = op.Transpose(crop.images, perm=_TO_NCHW) if crop.channels_last else crop.images
    mode = crop.resize.attributes.get_string("mode", "nearest")

    def positions(column: int, count: int) -> Positions:
        """Rounded step by step as in TensorFlow, since the result jumps at the image's edge."""
        start, end = (op.Gather(crop.boxes, [index], axis=1) for index in (column, column + 2))
        last = op.Sub(side(op, images, column + 2), 1.0)
        if count == 1:
            at = op.Mul(op.Mul(op.Add(start, end), 0.5), last)
        else:
            step = op.divided(op.Mul(op.Sub(end, start), last), count - 1)
            at = op.Add(op.rounded(op.Mul(start, last)), op.rounded(op.Mul(np.arange(count, dtype=np.float32), step)))
        inside = op.And(op.GreaterOrEqual(at, 0.0), op.LessOrEqual(at, last))
        if mode == "nearest":
            up = crop.resize.attributes.get_string("nearest_mode") == "round_prefer_ceil"
            rest = op.Sub(at, floor := op.Floor(at))
            at = op.Add(floor, op.Cast((op.GreaterOrEqual if up else op.Greater)(rest, 0.5), to=FLOAT))
        return Positions(at, inside)

    ys, xs = positions(0, crop.size[0]), positions(1, crop.size[1])
    crops = sample(op, images, crop.image_of_box, ys, xs, crop.size, mode)
    if outside := crop.resize.attributes.get_float("extrapolation_value", 0.0):
        crops = op.Where(
            op.And(op.Unsqueeze(ys.inside, axes=[1, 3]), op.Unsqueeze(xs.inside, axes=[1, 2])), crops, outside
        )
    return [op.Transpose(crops, perm=_TO_NHWC)]


def _read(op: Ops, loop: ir.Node) -> _Crop | None:
    body = loop.attributes["body"].as_graph()
    if (
        len(loop.inputs) != 2
        or len(body.outputs) != 2
        or body.outputs[1].dtype != FLOAT
        or not constant_of(loop.inputs[1])
    ):
        return None
    turn = body.inputs[0]
    following = Node("Add", turn, [1])
    which = Node("Slice", Capture("image_of_box"), turn, following)
    stored = Node("Slice", Capture("images"), which, Node("Add", which, [1]), [0])
    image = Either(Capture("transposed", Node("Transpose", stored, perm=_TO_NCHW)), stored)
    box = Node("Reshape", Node("Slice", Capture("boxes"), turn, following, [0]), [4])
    starts, ends = (
        Node("Concat", [0, 0], Node("Slice", box, [0], [2])),
        Node("Concat", [1, 1], Node("Slice", box, [2], [4])),
    )
    sizes = Node("Concat", Node("Slice", Node("Shape", image), [0], [2]), Capture("size"))
    resize = Node(
        "Resize", image, Node("Concat", starts, ends), [], sizes, coordinate_transformation_mode="tf_crop_and_resize"
    )
    found = match(Node("Squeeze", Node("Transpose", Capture("resized", resize), perm=_TO_NHWC), [0]), body.outputs[1])
    if found is None or match(body.inputs[1], body.outputs[0]) is None or (size := constant_of(found["size"])) is None:
        return None
    images, boxes, image_of_box, node = (
        found["images"],
        found["boxes"],
        found["image_of_box"],
        found["resized"].producer(),
    )
    if (
        any(value.graph is body and value.const_value is None for value in (images, boxes, image_of_box))
        or node is None
    ):
        return None
    plain = node.attributes.get_string("nearest_mode", "round_prefer_floor").startswith("round")
    if not (
        plain and node.attributes.get_string("mode", "nearest") in ("nearest", "linear") and _counts(loop, image_of_box)
    ):
        return None
    images, boxes, image_of_box = (
        op.value(constant_of(v)) if v.graph is body else v for v in (images, boxes, image_of_box)
    )
    return _Crop(images, "transposed" in found, boxes, image_of_box, tuple(size.tolist()), node)


def _counts(loop: ir.Node, image_of_box: ir.Value) -> bool:
    """Whether the loop has a turn for each box."""
    turns = loop.inputs[0]
    if (count := constant_of(turns)) is not None:
        return image_of_box.shape == [count.item()]
    return match(Node("Size", image_of_box), turns) is not None
