"""Decide which nodes must stay in FP32 when a graph is converted to 16 bits."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from trtkit.nms.operands import is_selection
from trtkit.onnx.editing import axes_of, constant_of, is_op, name_of, reads, subgraphs, written

MATRIX_OPS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN")
# Their results are small whatever comes in.
_BOUNDED = ("Softmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sign", "LayerNormalization")
_EXPONENTIALS = ("Exp", "Sinh", "Cosh", "Softplus", "ReduceProd", "ReduceLogSumExp")
_TAMING = ("Div", "Log", "Reciprocal", "Where", "Clip", "Min", "Softplus", "ReduceLogSumExp")  # as formulas use them
_SUMS = ("ReduceSum", "ReduceL1", "ReduceLogSum", "CumSum")
_FEWEST_TERMS, _FEWEST_TAPS = 256, 64
# The operands that say where, rather than how much.
_POSITIONS = {"Resize": (1, 2), "Upsample": (1,), "GridSample": (1,), "RoiAlign": (1,), "Range": (0, 1, 2)}
_WIDE_INTEGERS = {ir.DataType.INT16, ir.DataType.UINT16, ir.DataType.INT32, ir.DataType.UINT32}
_WIDE_INTEGERS |= {ir.DataType.INT64, ir.DataType.UINT64}

_LARGEST, _SMALLEST = float(np.finfo(np.float16).max), float(np.finfo(np.float16).smallest_normal)
_TOO_LARGE = "it works with values above FP16's range"
_TOO_SMALL = "it works with a constant below FP16's range"
_STATISTIC = "it works with a sum of squares, as a normalisation does"
_POSITIONAL = "it works with indices or coordinates"
_DETECTION = "it works with boxes or their scores"
_EXPONENTIAL, _AFTER_EXPONENTIAL = "it works with an exponential", "it follows an exponential"
_FILTER_BANK = "it works with long filters over a signal, whose sums TensorRT would keep in 16 bits"
_LONG_SUM = "it works with a sum of many values"
# The first two pass through a matrix product; the others end there.
_BY_REACH = (_TOO_LARGE, _EXPONENTIAL, _STATISTIC, _LONG_SUM, _TOO_SMALL, _POSITIONAL, _AFTER_EXPONENTIAL, _FILTER_BANK)


def keep_in_fp32(graph: ir.Graph, *, narrow_range: bool = True) -> dict[str, str]:
    """The reason for each node that stays, by node name. BF16 has FP32's range, and lacks only its digits."""
    signals = _since_last_product([node.inputs[0] for node in graph if _is_filter_bank(node)])
    kept = {name_of(node): _FILTER_BANK for node in graph if node in signals}
    kept |= _feeding_positions(graph) | _around_nms(graph)
    needs: dict[ir.Value, str] = {}  # why 16 bits cannot hold a value
    for node in graph:
        inherited = {needs.get(value) for value in _amounts(node)}
        of_constants = {_constant_reason(node, value) for value in _amounts(node) if narrow_range}
        if is_op(node, *MATRIX_OPS):
            # Rounding the operands is the point of 16 bits, so only their range counts here.
            reasons = of_constants | (inherited & {_TOO_LARGE, _EXPONENTIAL} if narrow_range else set())
            reasons |= {_FILTER_BANK} if _is_filter_bank(node) else set()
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
    if is_op(node, "Cast") and reads(node)[0].dtype in _WIDE_INTEGERS:
        return _POSITIONAL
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


def _is_filter_bank(node: ir.Node) -> bool:
    """As in a spectrogram, whose quiet bands are small differences of large sums."""
    kernel = node.inputs[1].shape if is_op(node, "Conv") and node.inputs[1] is not None else None
    return kernel is not None and any(isinstance(size, int) and size >= _FEWEST_TAPS for size in list(kernel)[2:])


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


def _feeding_positions(graph: ir.Graph) -> dict[str, str]:
    """The nodes that compute an index or a coordinate."""
    nodes, positions = [], []
    for node in graph:
        if is_op(node, *_POSITIONS):
            positions += [value for index, value in enumerate(node.inputs) if index in _POSITIONS[node.op_type]]
            if not is_op(node, "Resize", "Upsample"):  # these take FP32 scales beside FP16 data
                nodes.append(node)
        elif is_op(node, "Cast") and node.outputs[0].dtype in _WIDE_INTEGERS:
            positions.append(node.inputs[0])
    return dict.fromkeys(map(name_of, [*nodes, *_since_last_product(positions)]), _POSITIONAL)


def _around_nms(graph: ir.Graph) -> dict[str, str]:
    """The nodes that compute what an NMS takes, and all that is made of that up to the next matrix product."""
    suppressions = [node for node in graph if is_selection(node) or is_op(node, "NonMaxSuppression")]
    found = {*suppressions, *_since_last_product([value for node in suppressions for value in node.inputs])}
    precise = {value for node in found for value in _carried(node) if not value.is_initializer()}
    for node in graph if found else ():
        floats = (value for value in _amounts(node) if value.dtype == ir.DataType.FLOAT)
        if node in found or (not is_op(node, *MATRIX_OPS) and not precise.isdisjoint(floats)):
            found.add(node)
            precise.update(node.outputs)
    return {name_of(node): _DETECTION for node in graph if node in found}


def _since_last_product(values: list[ir.Value | None]) -> set[ir.Node]:
    """The nodes that compute these floats, back to the last matrix product."""
    found, pending = set(), list(values)
    while pending:
        value = pending.pop()
        source = None if value is None or value.dtype != ir.DataType.FLOAT else value.producer()
        if source is not None and source not in found and (carried := _carried(source)):
            found.add(source)
            pending += carried
    return found


def _carried(node: ir.Node) -> list[ir.Value]:
    """The operands whose precision reaches the result. Of a product's, only an addend such as anchors."""
    if not is_op(node, *MATRIX_OPS):
        return reads(node)
    addends = [value for value in node.inputs[2:] if value is not None] if is_op(node, "Gemm") else []
    return [value for value in addends if not value.is_initializer() or list(value.shape or ())[:-1] not in ([], [1])]


def _amounts(node: ir.Node) -> list[ir.Value]:
    """The operands that the node's result is made of, which those that only say where to read are not."""
    return reads(node)[:1] if is_op(node, "Resize", "Upsample", "GridSample", "RoiAlign") else reads(node)
