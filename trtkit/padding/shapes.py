"""The shapes that ops take from their operands' contents, which ONNX's inference gives up on."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import onnx_ir as ir

from trtkit.onnx.editing import constant_of
from trtkit.padding.sizes import Size
from trtkit.padding.values import UnprovenError, Values

_ENDLESS = 2**31 - 1


class Window(NamedTuple):
    start: Size
    length: Size
    step: int


def fixed_sizes(values: Values, value: ir.Value | None) -> list[int]:
    sizes = [size.fixed for size in values.sizes(value)]
    if None in sizes:
        raise UnprovenError
    return [size or 0 for size in sizes]


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def windows(values: Values, node: ir.Node) -> dict[int, Window]:
    """What a Slice takes of each axis that it names."""
    shape, algebra = values.shape(node.inputs[0]), values.algebra
    starts, ends = values.sizes(node.inputs[1]), values.sizes(node.inputs[2])
    axes = fixed_sizes(values, node.inputs[3]) if operand(node, 3) else range(len(starts))
    steps = fixed_sizes(values, node.inputs[4]) if operand(node, 4) else [1] * len(starts)

    def clamped(index: Size, size: Size, low: int) -> Size:
        if index.low >= _ENDLESS or index.high <= -_ENDLESS:
            return size + low if index.low > 0 else Size(low)
        if index.high < 0:
            index += size
        elif index.low < 0:
            index += algebra.product([size, algebra.min(algebra.max(index.times(-1), 0), 1)])
        return algebra.min(algebra.max(index, low), size + low)

    found = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size, low = shape[axis], -1 if step < 0 else 0
        start, end = clamped(start, size, low), clamped(end, size, low)
        if step < 0:
            start = algebra.min(algebra.max(start, 0), size - 1)
        span = algebra.min(algebra.max(end - start if step > 0 else start - end, 0), size)
        found[axis % len(shape)] = Window(start, algebra.divide(span + (abs(step) - 1), Size(abs(step))), step)
    return found


def margins(values: Values, node: ir.Node) -> list[tuple[Size, Size]]:
    """What a Pad adds before and after each axis."""
    rank, pads = values.rank(node.inputs[0]), values.sizes(node.inputs[1])
    axes = [axis % rank for axis in fixed_sizes(values, node.inputs[3])] if operand(node, 3) else range(rank)
    stated = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    return [stated.get(axis, (Size(), Size())) for axis in range(rank)]


def _slice(values: Values, node: ir.Node) -> list[Size]:
    found = windows(values, node)
    return [found[axis].length if axis in found else size for axis, size in enumerate(values.shape(node.inputs[0]))]


def _pad(values: Values, node: ir.Node) -> list[Size]:
    sides = zip(values.shape(node.inputs[0]), margins(values, node), strict=True)
    return [values.algebra.max(size + before + after, 0) for size, (before, after) in sides]


def _reshape(values: Values, node: ir.Node) -> list[Size]:
    before = values.shape(node.inputs[0])
    if node.op_type == "Flatten":
        axis = node.attributes.get_int("axis", 1)
        return [values.algebra.product(before[:axis]), values.algebra.product(before[axis:])]
    after = values.sizes(node.inputs[1])
    if not node.attributes.get_int("allowzero", 0):
        after = [before[axis] if size == 0 and axis < len(before) else size for axis, size in enumerate(after)]
    if any(size.low < 0 and size != -1 for size in after):
        raise UnprovenError
    if -1 not in after:
        return after
    left, divisors = list(before), []
    for size in after:
        if size.fixed is None and size in left:
            left.remove(size)
        elif size != -1:
            divisors.append(size)
    rest = values.algebra.divide(values.algebra.product(left), values.algebra.product(divisors))
    return [rest if size == -1 else size for size in after]


def _stated(values: Values, value: ir.Value | None) -> list[Size]:
    return [values.algebra.max(size, 0) for size in values.sizes(value)]


def _expand(values: Values, node: ir.Node) -> list[Size]:
    own, stated = values.shape(node.inputs[0]), _stated(values, node.inputs[1])
    rank = max(len(own), len(stated))
    pairs = list(zip(*([Size(1)] * (rank - len(shape)) + shape for shape in (own, stated)), strict=True))
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise UnprovenError
    return [b if a == 1 else a for a, b in pairs]


def _tile(values: Values, node: ir.Node) -> list[Size]:
    return list(
        map(values.algebra.product, zip(values.shape(node.inputs[0]), _stated(values, node.inputs[1]), strict=True))
    )


def _range(values: Values, node: ir.Node) -> list[Size]:
    if (step := constant_of(node.inputs[2])) is None or step.dtype.kind != "i" or step.item() == 0:
        raise UnprovenError
    start, end = values.sizes(node.inputs[0])[0], values.sizes(node.inputs[1])[0]
    span = values.algebra.max(end - start if step.item() > 0 else start - end, 0)
    return [values.algebra.divide(span + (abs(step.item()) - 1), Size(abs(step.item())))]


def _top_k(values: Values, node: ir.Node) -> list[Size]:
    shape, axis = values.shape(node.inputs[0]), node.attributes.get_int("axis", -1)
    count = _stated(values, node.inputs[1])[0]
    shape[axis] = values.algebra.min(count, shape[axis]) if count.by_data else count
    return shape


def _resize(values: Values, node: ir.Node) -> list[Size]:
    if "axes" in node.attributes or node.attributes.get_string("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnprovenError
    if len(sizes := _stated(values, operand(node, 3))) != values.rank(node.inputs[0]):
        raise UnprovenError
    return sizes


def _concat(values: Values, node: ir.Node) -> list[Size]:
    shapes, axis = list(map(values.shape, node.inputs)), node.attributes.get_int("axis", 0)
    result = [
        next((size for size in sizes if size.fixed is not None), sizes[0]) for sizes in zip(*shapes, strict=False)
    ]
    result[axis] = sum((shape[axis] for shape in shapes), Size())
    return result


# Each gives the real shape of the node's results, or raises `UnprovenError`.
SHAPES: dict[str, Callable[[Values, ir.Node], list[Size]]] = {
    "Slice": _slice,
    "Pad": _pad,
    "Reshape": _reshape,
    "Flatten": _reshape,
    "Expand": _expand,
    "ConstantOfShape": lambda values, node: _stated(values, node.inputs[0]),
    "Tile": _tile,
    "Range": _range,
    "TopK": _top_k,
    "Resize": _resize,
    "Concat": _concat,
}
