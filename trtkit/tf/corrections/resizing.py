"""Resizes that take the pixels and weights that TensorFlow's kernels do. Those work out positions in float32."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtkit.tensors import Array
from trtkit.tf.corrections.edit import Correction, Edit

_CUBIC_STEPS = 1024  # between two pixels, in TensorFlow's table of weights


def _bilinear(op: Edit) -> None:
    """tf2onnx turns fixed sizes into scales, whose rounding can lose a row, and forgets that the result is float32."""
    op.feed(0, op.cast(op.inputs[0], np.float32))
    if (sizes := _fixed_sizes(op)) and any(new % old for old, new in sizes):
        op.feed(1, op.Identity(op.inputs[1]))  # it keeps sizes that it does not see to be constant


def _nearest(op: Edit) -> None:
    """ONNX's Resize rounds positions otherwise, which shows unless the image grows by a whole factor."""
    sizes = _fixed_sizes(op)
    whole = all(new % old == 0 for old, new in sizes) if sizes else _is_multiple_of_own_size(op)
    if whole and op.dtype() in (np.float32, np.float16):
        return
    rows, columns = (_fixed_pixels(op, *sizes[axis - 1]) if sizes else _open_pixels(op, axis) for axis in (1, 2))
    op.become("Gather", op.Gather(op.inputs[0], rows, axis=1), columns, axis=2)


def _fixed_sizes(op: Edit) -> list[tuple[int, int]]:
    before, after = (op.graph.get_shape(op.inputs[0]) or [-1] * 4)[1:3], op.constant(1)
    return [] if -1 in before or after is None else list(zip(before, after.tolist(), strict=True))


def _is_multiple_of_own_size(op: Edit) -> bool:
    """Whether the size is `tf.shape(images)[1:3]` times a constant, as in upsampling layers."""

    def operands(node: Any, op_type: str) -> list[Any]:
        return node.inputs if node is not None and node.type == op_type and None not in node.inputs else []

    factors = sorted(operands(op.node.inputs[1], "Mul"), key=lambda node: node.is_const())
    if not factors or not factors[1].is_const() or not (sliced := operands(factors[0], "StridedSlice")):
        return False
    limits = [node.is_const() and node.get_tensor_value() for node in sliced[1:]]
    own = sliced[0].type == "Shape" and sliced[0].input[0] == op.inputs[0] and limits == [[1], [3], [1]]
    exact = op.attribute("half_pixel_centers") or np.isin(factors[1].get_tensor_value(), (1, 2, 4, 8, 16, 32)).all()
    return bool(own and exact and not op.attribute("align_corners"))


def _fixed_pixels(op: Edit, old: int, new: int) -> Array:
    corners = int(op.attribute("align_corners", 0) and new > 1)
    offset = 0.5 if op.attribute("half_pixel_centers") else 0
    positions = (np.arange(new, dtype=np.float32) + offset) * (np.float32(old - corners) / np.float32(new - corners))
    return np.minimum(np.floor(positions.astype(np.float64) + 0.5 * corners), old - 1).astype(np.int64)


def _open_pixels(op: Edit, axis: int) -> str:
    positions, last = _positions(op, axis)
    pixels = op.Floor(positions)
    if op.attribute("align_corners"):
        pixels = op.Add(pixels, op.cast(op.GreaterOrEqual(op.Sub(positions, pixels), 0.5), np.float32))
    return op.cast(op.Min(pixels, last), np.int64)


def _positions(op: Edit, axis: int) -> tuple[str, str]:
    """Where each new pixel lies among the old ones, and the last of those."""
    count = op.Gather(op.inputs[1], np.int64(axis - 1))
    old, new = op.cast(op.size(op.inputs[0], axis), np.float32), op.cast(count, np.float32)
    last, places = op.Sub(old, 1), op.cast(op.Range(0, count, 1), np.float32)
    scale = op.Div(last, op.Max(op.Sub(new, 1), 1)) if op.attribute("align_corners") else op.Div(old, new)
    return op.Mul(op.Add(places, 0.5) if op.attribute("half_pixel_centers") else places, scale), last


def _bicubic(op: Edit) -> None:
    """Four weighted neighbours along each axis in turn."""
    image, centred = op.cast(op.inputs[0], np.float32), op.attribute("half_pixel_centers")
    for axis in (1, 2):
        positions, last = _positions(op, axis)
        positions = op.Sub(positions, 0.5) if centred else positions
        before = op.Floor(positions)
        steps = op.cast(op.Round(op.Mul(op.Sub(positions, before), _CUBIC_STEPS)), np.int64)
        weights = op.Gather(_cubic_weights(-0.5 if centred else -0.75), steps)
        wanted = op.Add(op.Unsqueeze(before, [1]), np.arange(-1, 3, dtype=np.float32))
        pixels = op.Min(op.Max(wanted, 0), last)
        if centred:  # pixels beyond the edge count for nothing
            weights = op.Where(op.Equal(pixels, wanted), weights, 0)
            weights = op.Div(weights, op.ReduceSum(weights, [1]))
        neighbours = op.Gather(image, op.cast(pixels, np.int64), axis=axis)
        weighted = op.Mul(neighbours, op.Unsqueeze(weights, list(range(2, 5 - axis))))
        image = op.ReduceSum(weighted, [axis + 1], keepdims=0)
    op.finish(image)


def _cubic_weights(a: float) -> Array:
    x = abs(np.linspace(0, 1, _CUBIC_STEPS + 1)[:, None] - np.arange(-1, 3))
    return np.where(x <= 1, ((a + 2) * x - a - 3) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)).astype(np.float32)


CORRECTIONS: dict[str, Correction] = {
    "ResizeBilinear": _bilinear,
    "ResizeNearestNeighbor": _nearest,
    "ResizeBicubic": _bicubic,
}
