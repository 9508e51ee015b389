"""Follow sizes through the arithmetic that exporters do on shapes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from trtkit.folding.propagate import evaluate
from trtkit.onnx.editing import axes_of, constant_of, is_op, reads, written
from trtkit.padding.sizes import Size
from trtkit.padding.values import MOST_SIZES, UnprovenError, Values, as_sizes
from trtkit.tensors import Array

_REARRANGING = ("Identity", "Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Transpose", "Split", "Concat")
_COMPARISONS: dict[str, Callable[[Size, Size], tuple[bool, bool]]] = {  # whether it always holds, and never
    "Less": lambda a, b: ((a + 1).at_most(b), b.at_most(a)),
    "LessOrEqual": lambda a, b: (a.at_most(b), (b + 1).at_most(a)),
    "Greater": lambda a, b: ((b + 1).at_most(a), a.at_most(b)),
    "GreaterOrEqual": lambda a, b: (b.at_most(a), (a + 1).at_most(b)),
    "Equal": lambda a, b: (a == b, (a + 1).at_most(b) or (b + 1).at_most(a)),
}
_SIZE_TYPES = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT)


def follow(model: ir.Model, values: Values, node: ir.Node) -> list[Array] | None:
    """What the results of an annotated node hold, as arrays of `Size`."""
    if node.domain or all(value.const_value is not None for value in written(node)):
        return None
    try:
        results = _follow(model, values, node)
    except UnprovenError:
        return None
    pairs = zip(written(node), results, strict=True)
    fits = all(array.size <= MOST_SIZES and _holds(v.dtype, size) for v, array in pairs for size in array.flat)
    return results if fits else None


def _holds(dtype: ir.DataType | None, size: Size) -> bool:
    """Whether the type has that very number. A size that varies is taken to stay within any of them."""
    if dtype == ir.DataType.BOOL:
        return size.low >= 0 and size.high <= 1
    if dtype is None or dtype not in _SIZE_TYPES:
        return False
    return size.fixed is None or (abs(size.fixed) < 2**63 and int(np.array(size.fixed).astype(dtype.numpy())) == size)


def measured(values: Values, node: ir.Node) -> Array:
    """The result of a Shape or Size node."""
    shape = values.shape(node.inputs[0])
    if node.op_type == "Size":
        return as_sizes([values.algebra.product(shape)], ())
    shape = shape[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
    return as_sizes(shape, [len(shape)])


def _follow(model: ir.Model, values: Values, node: ir.Node) -> list[Array]:
    if is_op(node, "Shape", "Size"):
        return [measured(values, node)]
    if not any(value in values.followed for value in reads(node)):
        raise UnprovenError
    if is_op(node, *_REARRANGING):
        return _rearranged(model, values, node)
    if is_op(node, "Cast"):
        return [values.content(node.inputs[0])]

    algebra = values.algebra
    combine: dict[str, Callable[[Size, Size], Size]] = {
        **dict.fromkeys(("Add", "ReduceSum"), operator.add),
        **dict.fromkeys(("Mul", "ReduceProd"), lambda a, b: algebra.product([a, b])),
        **dict.fromkeys(("Min", "ReduceMin", "And"), algebra.min),
        **dict.fromkeys(("Max", "ReduceMax", "Or"), algebra.max),
        "Sub": operator.sub,
    }
    if node.op_type in combine and node.op_type.startswith("Reduce"):
        sizes, output = values.sizes(node.inputs[0]), node.outputs[0]
        if values.rank(node.inputs[0]) != 1 or not sizes or axes_of(node) not in ([], [0], [-1]):
            raise UnprovenError
        if node.attributes.get_int("noop_with_empty_axes", 0) and not axes_of(node):
            raise UnprovenError
        return [as_sizes([functools.reduce(combine[node.op_type], sizes)], [1] * values.rank(output))]

    if node.op_type not in (*combine, *_COMPARISONS, "Div", "Neg", "Not", "Relu", "Where"):
        raise UnprovenError
    operands = np.broadcast_arrays(*map(values.content, node.inputs))
    rows = list(zip(*(operand.flat for operand in operands), strict=True))
    if node.op_type in combine:
        sizes = [functools.reduce(combine[node.op_type], row) for row in rows]
    elif node.op_type == "Div" and node.outputs[0].dtype != ir.DataType.FLOAT:
        sizes = [algebra.divide(*row) for row in rows]
    elif node.op_type in ("Neg", "Not"):
        sizes = [Size(node.op_type == "Not") - row[0] for row in rows]
    elif node.op_type == "Relu":
        sizes = [algebra.max(row[0], 0) for row in rows]
    elif node.op_type == "Where":
        sizes = [algebra.either(*row) for row in rows]
    elif node.op_type in _COMPARISONS:
        verdicts = [_COMPARISONS[node.op_type](*row) for row in rows]
        opaque = (values.element(node.outputs[0], index, 0, 1) for index in range(len(rows)))
        sizes = [
            Size(always) if always or never else bit for (always, never), bit in zip(verdicts, opaque, strict=True)
        ]
    else:
        raise UnprovenError
    return [as_sizes(sizes, operands[0].shape)]


def _rearranged(model: ir.Model, values: Values, node: ir.Node) -> list[Array]:
    """The op itself is run, on a number for each size."""
    sizes: list[Size] = []
    numbered = {}
    for value in reads(node) if node.op_type == "Concat" else reads(node)[:1]:
        content = values.content(value)
        if value.dtype not in _SIZE_TYPES:
            raise UnprovenError
        numbered[value] = (len(sizes) + np.arange(content.size)).reshape(content.shape).astype(value.dtype.numpy())
        sizes += content.flat
    if any(value in numbered for value in node.inputs[1:]) and node.op_type != "Concat":
        raise UnprovenError
    if (results := evaluate(model, node, {value: np.asarray(array) for value, array in numbered.items()})) is None:
        raise UnprovenError
    return [as_sizes([sizes[int(number)] for number in result.flat], result.shape) for result in results]


def count_of_trues(values: Values, node: ir.Node, total: ir.Value) -> None:
    """Note that the sum of a mask lies between 0 and the mask's size, so that it can serve as a length."""
    cast = node.inputs[0].producer() if is_op(node, "ReduceSum") and node.inputs[0] is not None else None
    if cast is None or not is_op(cast, "Cast") or reads(cast)[0].dtype != ir.DataType.BOOL:
        return
    if total.dtype in _SIZE_TYPES and total.shape is not None and not len(total.shape) and constant_of(total) is None:
        size = values.algebra.product(values.shape(node.inputs[0]))
        values.followed[total] = as_sizes([values.algebra.min(values.element(total, 0, 0, math.inf), size)], ())
