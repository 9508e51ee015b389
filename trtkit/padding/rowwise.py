"""Rules for the ops that compute on padded tensors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import axes_of, is_op
from trtkit.padding.editor import Editor, extreme, operands
from trtkit.padding.shapes import SHAPES
from trtkit.padding.sizes import Size
from trtkit.padding.values import Lengths, UnprovenError, capacity

MOST_AT_ONCE = 3840  # that TensorRT's TopK gives
ELEMENTWISE = (
    *("Identity", "Cast", "Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "IsNaN", "IsInf"),
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Gelu", "Mish", "Sigmoid", "HardSigmoid", "HardSwish"),
    *("Softplus", "Softsign", "ThresholdedRelu", "Clip", "Not", "And", "Or", "Xor", "Where"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "Sum", "Mean"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
)
# Each item of their batch is worked on by itself.
BATCHWISE = (
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LRN"),
    *("BatchNormalization", "InstanceNormalization", "GroupNormalization", "DepthToSpace", "SpaceToDepth"),
)
REDUCTIONS = (
    *("ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin"),
    *("ArgMax", "ArgMin"),
)


def again(edit: Editor, node: ir.Node, inputs: Sequence[ir.Value | None], lengths: Lengths) -> list[ir.Value]:
    return [edit.values.declare(value, lengths) for value in edit.op.again(node, *inputs)]


def elementwise(edit: Editor, node: ir.Node) -> list[ir.Value]:
    given = operands(node)
    if node.op_type in ("Div", "Mod") and given[1].dtype is not None and given[1].dtype.is_integer():
        given[1] = edit.values.declare(edit.op.Identity(edit.filled(given[1], 1)), edit.values.padding(given[1]))
    aligned, lengths = edit.aligned(given)
    return again(edit, node, [None if value is None else aligned.pop(0) for value in node.inputs], lengths)


def batchwise(edit: Editor, node: ir.Node) -> list[ir.Value]:
    if len(node.outputs) > 1:
        raise UnprovenError
    return again(edit, node, node.inputs, _only_first(edit, node, [0]))


def resize(edit: Editor, node: ir.Node) -> list[ir.Value]:
    lengths, shape = _only_first(edit, node, [0]), SHAPES["Resize"](edit.values, node)
    if any(size.by_data for size in shape[1:]) or shape[0] != lengths.get(0):
        raise UnprovenError
    return [edit.values.declare(edit.op.again(node, *node.inputs[:3], edit.stored(shape))[0], shape)]


def grid_sample(edit: Editor, node: ir.Node) -> list[ir.Value]:
    image, grid = operands(node)
    lengths = edit.values.padding(grid)
    if edit.values.padding(image) or not lengths.keys() <= {1, 2}:
        raise UnprovenError
    return again(edit, node, [image, edit.filled(grid, 0)], {axis + 1: size for axis, size in lengths.items()})


def along_axis(edit: Editor, node: ir.Node) -> list[ir.Value]:
    """Softmax, and others that work on one axis and keep the shape."""
    value, rank = operands(node)[0], edit.values.rank(node.inputs[0])
    if node.op_type == "LayerNormalization":
        return again(
            edit, node, node.inputs, _only_first(edit, node, range(node.attributes.get_int("axis", -1) % rank))
        )
    if node.op_type == "CumSum":
        return again(edit, node, [edit.filled(value, 0), node.inputs[1]], edit.values.padding(value))
    filled = edit.filled(value, -np.inf, [node.attributes.get_int("axis", -1) % rank])
    return again(edit, node, [filled], edit.values.padding(value))


def matrix_product(edit: Editor, node: ir.Node) -> list[ir.Value]:
    if node.op_type == "Gemm":
        bias = operands(node)[2:]
        if node.attributes.get_int("transA", 0) or (bias and edit.values.shape(bias[0])[:-1] not in ([], [1])):
            raise UnprovenError
        return batchwise(edit, node)
    a, b = operands(node)
    left, right = edit.values.shape(a), edit.values.shape(b)
    if min(len(left), len(right)) < 2 or left[-1] != right[-2] or (len(right) > 2 and left[:-2] != right[:-2]):
        raise UnprovenError
    inputs = [edit.filled(a, 0, [len(left) - 1]), edit.filled(b, 0, [len(right) - 2])]
    return again(edit, node, inputs, dict(enumerate([*left[:-1], right[-1]])))


def reduction(edit: Editor, node: ir.Node) -> list[ir.Value]:
    value, shape = operands(node)[0], edit.values.shape(node.inputs[0])
    stated = [node.attributes.get_int("axis", 0)] if node.op_type.startswith("Arg") else axes_of(node)
    if stated is None or node.attributes.get_int("select_last_index") == 1:
        raise UnprovenError
    does_nothing = node.attributes.get_int("noop_with_empty_axes", 0)
    everything = range(0 if does_nothing else len(shape))
    axes = [axis % len(shape) for axis in stated or everything]
    keeps = node.attributes.get_int("keepdims", 1)
    left = [axis for axis in range(len(shape)) if keeps or axis not in axes]
    lengths = {index: shape[axis] for index, axis in enumerate(left) if axis not in axes}

    kind = node.op_type[-3:]
    filler = extreme(value, high=kind == "Min") if kind in ("Min", "Max") else int(node.op_type == "ReduceProd")
    filled = edit.filled(value, filler, axes)
    if node.op_type != "ReduceMean" or filled is value:
        return again(edit, node, [filled, *node.inputs[1:]], lengths)
    if value.dtype is None or value.dtype.is_integer():
        raise UnprovenError
    count = edit.values.algebra.product(shape[axis] for axis in axes).value(edit.op)
    mean = edit.op.Div(edit.op.ReduceSum(filled, axes=axes, keepdims=keeps), edit.op.Cast(count, to=value.dtype))
    return [edit.values.declare(mean, lengths)]


def top_k(edit: Editor, node: ir.Node) -> list[ir.Value]:
    value, shape = operands(node)[0], SHAPES["TopK"](edit.values, node)
    axis = node.attributes.get_int("axis", -1) % len(shape)
    count, worst = capacity(shape[axis]), extreme(value, high=not node.attributes.get_int("largest", 1))
    count = Size(int(count.high)) if math.isfinite(count.high) else count  # a large one must be constant
    edit.check_at_most(edit.values.sizes(node.inputs[1])[0], edit.values.shape(value)[axis])
    filled = edit.filled(value, worst, [axis])
    if not count.at_most(edit.values.stored_shape(filled)[axis]):
        filled = edit.lengthened(filled, axis, count, worst)
    results = edit.op.again(node, filled, edit.vector([count]), sorted=1)
    return [edit.values.declare(edit.window(result, axis, shape[axis]), shape) for result in results]


def _only_first(edit: Editor, node: ir.Node, axes: Sequence[int]) -> Lengths:
    """The first operand's lengths, if nothing but these axes of it is padded."""
    lengths = edit.values.padding(node.inputs[0])
    if not lengths.keys() <= set(axes) or any(map(edit.values.padding, node.inputs[1:])):
        raise UnprovenError
    return lengths


def is_large_open_top_k(edit: Editor, node: ir.Node) -> bool:
    """Whether its count follows from shapes, has a bound, and may be more than TensorRT gives at once."""
    with contextlib.suppress(UnprovenError):
        count = edit.values.sizes(node.inputs[1])[0] if is_op(node, "TopK") else Size()
        return count.fixed is None and MOST_AT_ONCE < count.high < math.inf
    return False
