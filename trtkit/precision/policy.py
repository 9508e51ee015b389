"""Decide which nodes must stay in FP32 when a graph is converted to FP16."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.nms.operands import is_selection
from trtkit.onnx.editing import constant_of, is_op, name_of, reads, subgraphs, written

MATRIX_OPS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN")
# Their results are small whatever comes in.
_BOUNDED = ("Softmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sign", "LayerNormalization")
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


def keep_in_fp32(graph: ir.Graph) -> dict[str, str]:
    """The reason for each node that stays, by node name."""
    kept = _feeding_positions(graph) | _around_nms(graph)
    needs: dict[ir.Value, str] = {}  # why FP16 cannot hold a value
    for node in graph:
        reasons = {needs.get(value) or _constant_reason(node, value) for value in _amounts(node)}
        if is_op(node, "Cast") and reads(node)[0].dtype in _WIDE_INTEGERS:
            reasons.add(_POSITIONAL)
        if _starts_sum_of_squares(node):
            reasons.add(_STATISTIC)
        if is_op(node, *MATRIX_OPS):
            # Rounding the operands is the point of FP16, so only their range counts here.
            reasons = {_constant_reason(node, value) for value in reads(node)} | (reasons & {_TOO_LARGE})
        reason = next(
            (reason for reason in (_TOO_LARGE, _STATISTIC, _TOO_SMALL, _POSITIONAL) if reason in reasons), None
        )
        floats = [value for value in written(node) if value.dtype == ir.DataType.FLOAT]
        if reason and (floats or any(value.dtype == ir.DataType.FLOAT for value in reads(node))):
            kept.setdefault(name_of(node), reason)
            if not is_op(node, *_BOUNDED):
                inherited = _TOO_LARGE in (needs.get(value) for value in reads(node))
                shrinks = reason == _TOO_LARGE and not inherited and _only_bounds_or_divides(node)
                needs.update(dict.fromkeys(floats, _TOO_SMALL if shrinks else reason))
        elif subgraphs(node) and floats:
            kept[name_of(node)] = "loops and branches are not converted"
    return kept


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
        return is_op(node, "ReduceSumSquare", "ReduceL2")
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
