"""The nodes whose results must stay exact, because of what is made of them."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.nms.operands import is_suppression
from trtkit.onnx.editing import constant_of, is_op, name_of, reads, sole_consumer

MATRIX_OPS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN")
# The operands that say where, rather than how much.
_POSITIONS = {"Resize": (1, 2), "Upsample": (1,), "GridSample": (1,), "RoiAlign": (1,), "Range": (0, 1, 2)}
WIDE_INTEGERS = {ir.DataType.INT16, ir.DataType.UINT16, ir.DataType.INT32, ir.DataType.UINT32}
WIDE_INTEGERS |= {ir.DataType.INT64, ir.DataType.UINT64}
POSITIONAL = "it works with indices or coordinates"
_DETECTION = "it works with boxes or their scores"
FILTER_BANK = "it works with long filters over a signal, whose sums TensorRT would keep in 16 bits"
_LOGARITHM = "it leads to a logarithm, which magnifies rounding near 0 and near 1"
_OFFSET = "it standardises an input, whose digits an offset may have taken"
_FEWEST_TAPS = 64
_LARGE_OFFSET = 8


def feeding_sensitive_nodes(graph: ir.Graph) -> dict[str, str]:
    """The reason for each, by node name."""
    ends: dict[str, list[ir.Value | None]] = {
        _OFFSET: [node.outputs[0] for node in _standardising(graph)],
        _LOGARITHM: [node.outputs[0] for node in graph if is_op(node, "Log")],
        FILTER_BANK: [node.inputs[0] for node in graph if is_filter_bank(node)],
    }
    kept = {name_of(node): reason for reason, values in ends.items() for node in _since_last_product(values)}
    return kept | _feeding_positions(graph) | _around_nms(graph)


def _standardising(graph: ir.Graph) -> list[ir.Node]:
    """Ahead of any matrix product: batch norm, and a constant shift that is large or is then scaled."""
    found, later = [], set[ir.Node | None]()
    for node in graph:
        if is_op(node, *MATRIX_OPS) or not later.isdisjoint(value.producer() for value in reads(node)):
            later.add(node)
        elif is_op(node, "BatchNormalization"):
            found.append(node)
        elif is_op(node, "Add", "Sub") and (offset := _constant_operand(node)) is not None:
            user = sole_consumer(node.outputs[0])
            scaled = user is not None and is_op(user, "Mul", "Div") and _constant_operand(user) is not None
            found += [node] * bool(scaled or offset >= _LARGE_OFFSET)
    return found


def _constant_operand(node: ir.Node) -> float | None:
    """Its largest magnitude."""
    arrays = (array for value in node.inputs if (array := constant_of(value)) is not None and array.dtype == np.float32)
    return next((float(np.abs(array).max(initial=0)) for array in arrays), None)


def is_filter_bank(node: ir.Node) -> bool:
    """As in a spectrogram, whose quiet bands are small differences of large sums."""
    kernel = node.inputs[1].shape if is_op(node, "Conv") and node.inputs[1] is not None else None
    return kernel is not None and any(isinstance(size, int) and size >= _FEWEST_TAPS for size in list(kernel)[2:])


def _feeding_positions(graph: ir.Graph) -> dict[str, str]:
    """The nodes that compute an index or a coordinate."""
    nodes, positions = [], []
    for node in graph:
        if is_op(node, *_POSITIONS):
            positions += [value for index, value in enumerate(node.inputs) if index in _POSITIONS[node.op_type]]
            if not is_op(node, "Resize", "Upsample"):  # these take FP32 scales beside FP16 data
                nodes.append(node)
        elif is_op(node, "Cast") and node.outputs[0].dtype in WIDE_INTEGERS:
            positions.append(node.inputs[0])
    return dict.fromkeys(map(name_of, [*nodes, *_since_last_product(positions)]), POSITIONAL)


def _around_nms(graph: ir.Graph) -> dict[str, str]:
    """The nodes that compute what an NMS takes, and all that is made of that up to the next matrix product."""
    suppressions = list(filter(is_suppression, graph))
    found = {*suppressions, *_since_last_product([value for node in suppressions for value in node.inputs])}
    precise = {value for node in found for value in _carried(node) if not value.is_initializer()}
    for node in graph if found else ():
        floats = (value for value in amounts(node) if value.dtype == ir.DataType.FLOAT)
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


def amounts(node: ir.Node) -> list[ir.Value]:
    """The operands that the node's result is made of, which those that only say where to read are not."""
    return reads(node)[:1] if is_op(node, "Resize", "Upsample", "GridSample", "RoiAlign") else reads(node)
