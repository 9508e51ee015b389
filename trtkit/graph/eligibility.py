"""The nodes to keep from TensorRT without asking it, mostly because it would accept them and be wrong."""

from __future__ import annotations

import onnx_ir as ir

from trtkit.nms.operands import is_selection, layout_of
from trtkit.onnx import reasons
from trtkit.onnx.editing import is_op, nested_nodes, reads, static_shape, written
from trtkit.onnx.exclusion import exclusion_reason
from trtkit.onnx.opaque import is_tensorflow
from trtkit.onnx.pooling import axes_with_a_disputed_window

_TYPES = {
    *(ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT8E4M3FN, ir.DataType.BOOL),
    *(ir.DataType.INT4, ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT32, ir.DataType.INT64),
}
_FEWEST_RECURRENT_UNITS = 8
_MOST_AXES = 8


def reason_to_keep_out(node: ir.Node) -> str | None:
    if is_tensorflow(node):
        return "it runs on TensorFlow"
    return exclusion_reason(node) or next(filter(None, map(_reason, nested_nodes(node))), None) or _branching(node)


def _branching(node: ir.Node) -> str | None:
    """TensorRT-RTX can run a branch at the size that it was tuned for, and leave the rest of its result unwritten."""
    varies = any(static_shape(value) is None for value in (*reads(node), *written(node)))
    if varies and any(is_op(inner, "If") for inner in nested_nodes(node)):
        return reasons.BRANCH
    return None


def _inexact(node: ir.Node) -> str | None:
    dtype = node.outputs[0].dtype
    if node.op_type == "Mod" and dtype is not None and dtype.is_floating_point():
        return "TensorRT takes a remainder of floats from a rounded quotient, and can be off by the whole divisor"
    if node.op_type == "Pow" and dtype is not None and dtype.is_integer():
        return "TensorRT would compute a power of integers in float32"
    return "TensorRT gets a Clip of int8 wrong" if node.op_type == "Clip" and dtype == ir.DataType.INT8 else None


def _is_unsigned(node: ir.Node) -> bool:
    return any(value.dtype == ir.DataType.UINT8 for value in (*reads(node), *written(node)))


def _reason(node: ir.Node) -> str | None:
    if is_op(node, "NonMaxSuppression") or (is_selection(node) and layout_of(node) is None):
        return (
            "TensorRT's NonMaxSuppression looks only at the 5,000 best boxes, "
            "and the exact rewrite needs lower=True and a constant limit on the number of results"
        )
    if is_op(node, "NonZero"):
        return "the size of its result depends on the data"
    if axes_with_a_disputed_window(node):
        return "with ceil_mode, TensorRT would add a last window that starts in the padding"
    if is_op(node, "LSTM", "GRU") and node.attributes.get_int("hidden_size", 0) < _FEWEST_RECURRENT_UNITS:
        return f"TensorRT can take minutes to compile a recurrent layer of under {_FEWEST_RECURRENT_UNITS} units"
    if is_op(node, "Mod", "Pow", "Clip") and (reason := _inexact(node)):
        return reason
    if is_op(node, "QuantizeLinear", "DequantizeLinear") and _is_unsigned(node):
        return "TensorRT gets unsigned quantisation wrong; precision='INT8' rewrites it"
    for value in (*node.inputs, *written(node)):
        if value is None or value.type is None:
            continue
        if not isinstance(value.type, ir.TensorType):
            return "TensorRT has no sequences or optional values"
        if value.dtype == ir.DataType.DOUBLE:
            return reasons.DOUBLE
        if value.dtype not in _TYPES:
            return f"TensorRT has no {value.type.dtype.name.lower()} type"
        if value.shape is not None and len(value.shape) > _MOST_AXES:
            return f"TensorRT has no tensors of more than {_MOST_AXES} axes"
    return None
