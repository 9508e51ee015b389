"""Decide which nodes must stay in FP32 when a graph is converted to 16 bits."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import axes_of, constant_of, is_op, name_of, reads, subgraphs, written
from trtkit.precision.upstream import (
    FILTER_BANK,
    MATRIX_OPS,
    POSITIONAL,
    WIDE_INTEGERS,
    amounts,
    feeding_sensitive_nodes,
    is_filter_bank,
)

# Their results are small whatever comes in.
_BOUNDED = ("Softmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sign", "LayerNormalization")
_EXPONENTIALS = ("Exp", "Sinh", "Cosh", "Softplus", "ReduceProd", "ReduceLogSumExp")
_TAMING = ("Div", "Log", "Reciprocal", "Where", "Clip", "Min", "Softplus", "ReduceLogSumExp")  # as formulas use them
_SUMS = ("ReduceSum", "ReduceL1", "ReduceLogSum", "CumSum")
_FEWEST_TERMS = 256

_LARGEST, _SMALLEST = float(np.finfo(np.float16).max), float(np.finfo(np.float16).smallest_normal)
_TOO_LARGE = "it works with values above FP16's range"
_TOO_SMALL = "it works with a constant below FP16's range"
_STATISTIC = "it works with a sum of squares, as a normalisation does"
_EXPONENTIAL, _AFTER_EXPONENTIAL = "it works with an exponential", "it follows an exponential"
_LONG_SUM = "it works with a sum of many values"
# The first two pass through a matrix product; the others end there.
_BY_REACH = (_TOO_LARGE, _EXPONENTIAL, _STATISTIC, _LONG_SUM, _TOO_SMALL, POSITIONAL, _AFTER_EXPONENTIAL, FILTER_BANK)


def keep_in_fp32(graph: ir.Graph, *, narrow_range: bool = True) -> dict[str, str]:
    """The reason for each node that stays, by node name. BF16 has FP32's range, and lacks only its digits."""
    kept = feeding_sensitive_nodes(graph)
    needs: dict[ir.Value, str] = {}  # why 16 bits cannot hold a value
    for node in graph:
        inherited = {needs.get(value) for value in amounts(node)}
        of_constants = {_constant_reason(node, value) for value in amounts(node) if narrow_range}
        if is_op(node, *MATRIX_OPS):
            # Rounding the operands is the point of 16 bits, so only their range counts here.
            reasons = of_constants | (inherited & {_TOO_LARGE, _EXPONENTIAL} if narrow_range else set())
            reasons |= {FILTER_BANK} if is_filter_bank(node) else set()
        else:
            reasons = of_constants | inherited | {_own_reason(node)}
        reason = next((reason for reason in _BY_REACH if reason in reasons), None)
        floats = [value for value in written(node) if value.dtype == ir.DataType.FLOAT]
        if reason and (floats or any(value.dtype == ir.DataType.FLOAT for value in reads(node))):
            kept.setdefault(name_of(node), reason)
            if not is_op(node, *_BOUNDED):
                needs.update(dict.fromkeys(floats, _passed_on(node, reason, inherited)))
        elif subgraphs(node) and floats:
            kept[name_of(node)] = "loops and branches are not converted"
    return kept


def _own_reason(node: ir.Node) -> str | None:
    if is_op(node, "Cast") and reads(node)[0].dtype in WIDE_INTEGERS:
        return POSITIONAL
    if _starts_sum_of_squares(node):
        return _STATISTIC
    if is_op(node, *_EXPONENTIALS) or (is_op(node, "Pow") and constant_of(node.inputs[1]) is None):
        return _EXPONENTIAL
    return _LONG_SUM if is_op(node, *_SUMS) and not _terms(node) < _FEWEST_TERMS else None


def _passed_on(node: ir.Node, reason: str, inherited: set[str | None]) -> str:
    """Why the node's results need FP32, which decides how far that reaches."""
    if reason == _TOO_LARGE and _TOO_LARGE not in inherited and _only_bounds_or_divides(node):
        return _TOO_SMALL
    if reason == _EXPONENTIAL and is_op(node, *_TAMING, *MATRIX_OPS):
        return _AFTER_EXPONENTIAL
    return reason


def _terms(node: ir.Node) -> float:
    """How many values go into one result of a sum; infinite if that is open."""
    shape, axes = reads(node)[0].shape, axes_of(node)
    if shape is None or axes is None:
        return math.inf
    sizes = [shape[axis] for axis in axes] if axes else list(shape)
    return math.prod(size if isinstance(size, int) else math.inf for size in sizes)


def _constant_reason(node: ir.Node, value: ir.Value) -> str | None:
    array = constant_of(value) if value.dtype == ir.DataType.FLOAT else None
    if is_op(node, "ConstantOfShape") and "value" in node.attributes:
        array = node.attributes["value"].as_tensor().numpy()
    if array is None or array.dtype != np.float32 or array.size == 0:
        return None
    magnitude = max(array.max(), -array.min())
    if not np.isfinite(magnitude):  # FP16 has infinities too
        magnitude = np.abs(array[np.isfinite(array)]).max(initial=0)
    if magnitude > _LARGEST:
        return _TOO_LARGE
    is_bias = is_op(node, *MATRIX_OPS) and value not in node.inputs[:2]
    return _TOO_SMALL if 0 < magnitude < _SMALLEST and not is_bias else None


def _starts_sum_of_squares(node: ir.Node) -> bool:
    """A square overflows from 256 on, and dividing by it then gives a plausible 0 rather than Inf."""
    if not (is_op(node, "Pow") or (is_op(node, "Mul") and len(reads(node)) == 1)):
        return is_op(node, "ReduceSumSquare", "ReduceL2", "LpNormalization", "MeanVarianceNormalization", "LRN")
    users = list(node.successors())
    while len(users) == 1 and is_op(users[0], "Transpose", "Reshape"):
        users = list(users[0].successors())
    return any(is_op(user, "ReduceMean", "ReduceSum", "GlobalAveragePool") for user in users)


def _only_bounds_or_divides(node: ir.Node) -> bool:
    """Whether a large constant leaves the node's result no larger than its input."""
    if is_op(node, "Clip", "Div"):
        return constant_of(node.inputs[0]) is None
    constants = [array for value in reads(node) if (array := constant_of(value)) is not None]
    return (is_op(node, "Min") and all(array.min() > -_LARGEST for array in constants)) or (
        is_op(node, "Max") and all(array.max() < _LARGEST for array in constants)
    )
