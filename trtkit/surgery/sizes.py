"""Compute with tensors of sizes, some of which are known only by a symbol."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import axes_of
from trtkit.tensors import Array

Size = int | str | None  # a number, a symbol that stands for the same number wherever it is, or nothing known
Operands = Sequence[Any]  # an array, or `None`, for each input. One that holds symbols has the type `object`.
MOST_SIZES = 64  # in a tensor that may be a shape
_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)


def sizes_of(value: ir.Value | None) -> list[Size] | None:
    if value is None or value.shape is None:
        return None
    return [(size if size >= 0 else None) if isinstance(size, int) else size.value for size in value.shape]


def common_sizes(first: Sequence[Size] | None, second: Sequence[Size] | None) -> list[Size] | None:
    """What holds of both."""
    if first is None or second is None or len(first) != len(second):
        return None
    return [a if a == b else None for a, b in zip(first, second, strict=True)]


def _slices(node: ir.Node, operands: Operands) -> dict[int, slice]:
    parts: list[Any]
    if "starts" in node.attributes:
        parts = [node.attributes.get_ints(name) for name in ("starts", "ends", "axes", "steps")]
    elif any(part is not None and part.dtype == object for part in operands[1:]):
        raise ValueError("the bounds vary")
    else:
        parts = [None if part is None else part.tolist() for part in (*operands[1:], None, None)[:4]]
    starts, ends, axes, steps = parts
    if any(step < 0 for step in steps or ()) and (min(starts) < -1 or max(ends) >= 2**31 - 1):
        raise ValueError("ONNX Runtime and NumPy clamp these differently")
    return dict(zip(axes or range(len(starts)), map(slice, starts, ends, steps or [1] * len(starts)), strict=True))


def _slice(node: ir.Node, operands: Operands) -> Any:
    index = [slice(None)] * operands[0].ndim
    for axis, part in _slices(node, operands).items():
        index[axis] = part
    return operands[0][tuple(index)]


def _reshape(node: ir.Node, operands: Operands) -> Any:
    copies = not node.attributes.get_int("allowzero", 0)
    return operands[0].reshape([operands[0].shape[i] if copies and n == 0 else n for i, n in enumerate(operands[1])])


def _axes(node: ir.Node) -> tuple[int, ...]:
    if (axes := axes_of(node)) is None:
        raise ValueError("the axes vary")
    return tuple(axes)


# They only move elements, so NumPy gives what any runtime would, and much sooner than a new session.
_MOVES: dict[str, Callable[[ir.Node, Operands], Any]] = {
    "Identity": lambda node, x: x[0],
    "Concat": lambda node, x: np.concatenate(x, node.attributes.get_int("axis", 0)),
    "Gather": lambda node, x: np.take(x[0], x[1], node.attributes.get_int("axis", 0)),
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda node, x: np.squeeze(x[0], _axes(node) or None),
    "Unsqueeze": lambda node, x: np.expand_dims(x[0], _axes(node)),
}


def _arithmetic(function: Callable[[int, int], int], neutral: int) -> Callable[[Size, Size], Size]:
    def apply(a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return result if abs(result := function(a, b)) < 2**63 else None
        return a if b == neutral else b if a == neutral and function in (operator.add, operator.mul) else None

    return apply


def _equal(a: Size, b: Size) -> bool | None:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    if a is None or b is None:
        return None
    # A symbol is the size of an axis, so it is never negative.
    return True if a == b else False if any(isinstance(size, int) and size < 0 for size in (a, b)) else None


_ELEMENTWISE: dict[str, Callable[..., Size]] = {
    "Add": _arithmetic(operator.add, 0),
    "Sub": _arithmetic(operator.sub, 0),
    "Mul": _arithmetic(operator.mul, 1),
    "Equal": _equal,
    "Less": lambda a, b: a < b if isinstance(a, int) and isinstance(b, int) else None,
    "And": lambda a, b: None if a is None or b is None else a and b,
    "Where": lambda condition, a, b: None if condition is None else a if condition else b,
}
SIMPLE_OPS = {*_MOVES, *_ELEMENTWISE, "Cast"}


def compute(node: ir.Node, operands: Operands) -> Array | None:
    """The only result of a simple op. `None` leaves the node to ONNX Runtime."""
    symbolic = any(operand is not None and operand.dtype == object for operand in operands)
    try:
        if node.op_type in _MOVES:
            return np.asarray(_MOVES[node.op_type](node, operands), operands[0].dtype if not symbolic else object)
        if node.op_type in _ELEMENTWISE and all(x.dtype.kind in "ibO" and x.size <= MOST_SIZES for x in operands):
            result = np.asarray(np.frompyfunc(_ELEMENTWISE[node.op_type], len(operands), 1)(*operands), object)
            return result if symbolic else result.astype(result_dtype(node).numpy())
    except (ValueError, TypeError, IndexError, OverflowError):
        return None
    if node.op_type == "Cast" and (dtype := result_dtype(node)) in _INTEGERS and operands[0].dtype.kind in "iO":
        return operands[0] if symbolic else operands[0].astype(dtype.numpy())
    return None


def result_dtype(node: ir.Node) -> ir.DataType:
    """Of one of the `SIMPLE_OPS`."""
    if node.op_type in ("Cast", "Equal", "Less"):
        return ir.DataType(node.attributes.get_int("to", ir.DataType.BOOL))
    like = node.inputs[node.op_type == "Where"]
    assert like is not None and like.dtype is not None
    return like.dtype


def result_sizes(node: ir.Node, operands: Operands) -> list[Size] | None:
    """What ONNX's inference misses of the first result, for want of operands that are known whole."""
    before, last = sizes_of(node.inputs[0]), operands[-1]
    if node.op_type == "Slice" and before is not None and len(operands) > 3 and _are_numbers(operands[3]):
        axes = {axis % max(len(before), 1) for axis in operands[3].tolist()}
        return [None if axis in axes else size for axis, size in enumerate(before)]
    if node.op_type == "Range" and all(operand is not None and operand.size == 1 for operand in operands):
        start, limit, step = (operand.item() for operand in operands)
        return [limit] if (start, step) == (0, 1) and isinstance(limit, str) else None
    if last is None or last.ndim != 1:
        return None
    asked: list[Size] = last.tolist()
    if node.op_type == "ConstantOfShape":
        return asked
    if node.op_type == "Resize" and len(operands) == 4:
        plain = node.attributes.get_string("keep_aspect_ratio_policy", "stretch") == "stretch"
        return asked if plain and "axes" not in node.attributes else None
    if node.op_type == "Expand" and before is not None:
        ones: list[Size] = [1] * abs(len(asked) - len(before))
        rank = max(len(asked), len(before))
        return list(map(_broadcast, (ones + before)[::-1][:rank], (ones + asked)[::-1][:rank]))[::-1]
    if node.op_type == "Reshape" and len(operands) == 2:
        return _reshaped(before, asked, copies=not node.attributes.get_int("allowzero", 0))
    return None


def _are_numbers(operand: Array | None) -> bool:
    return operand is not None and operand.dtype != object


def _broadcast(a: Size, b: Size) -> Size:
    if a == 1 or b == 1 or a == b:
        return b if a == 1 else a
    return a if isinstance(a, int) else b if isinstance(b, int) else None


def _reshaped(before: list[Size] | None, asked: list[Size], *, copies: bool) -> list[Size]:
    known = dict(enumerate(before or ()))
    after = [known.get(axis) if copies and size == 0 else size for axis, size in enumerate(asked)]
    if -1 in after:
        axis = after.index(-1)
        after[axis] = None if before is None else _quotient(before, after[:axis] + after[axis + 1 :])
    return after


def _quotient(above: list[Size], below: list[Size]) -> Size:
    if None in above or None in below:
        return None
    symbols = Counter(size for size in above if isinstance(size, str))
    symbols.subtract(size for size in below if isinstance(size, str))
    top, bottom = (math.prod(size for size in sizes if isinstance(size, int)) for sizes in (above, below))
    if -symbols or bottom <= 0 or top % bottom:
        return None
    if not (left := list(symbols.elements())):
        return top // bottom
    return left[0] if len(left) == 1 and top == bottom else None
