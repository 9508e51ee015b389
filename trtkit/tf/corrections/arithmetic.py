"""Division, comparisons, sums and ranks, above all of integers."""

from __future__ import annotations

import functools

import numpy as np
import onnx

from trtkit.tf.corrections.edit import Correction, Edit

_WIDE_INTEGERS = (np.int32, np.int64)


def _floor_mod(op: Edit) -> None:
    """tf2onnx rounds integer quotients towards zero, and a float's quotient loses the remainder's digits."""
    dividend, divisor = op.inputs
    if op.dtype().kind == "i":
        op.become("Mod", dividend, divisor)
    elif op.dtype().kind == "f":
        rest = op.Mod(dividend, divisor, fmod=1)
        op.become("Where", op.Less(op.Mul(rest, op.Sign(divisor)), 0), op.Add(rest, divisor), rest)


def _floor_div(op: Edit) -> None:
    """One less than the truncated quotient, where the remainder's sign is not the divisor's. Nothing overflows."""
    if op.dtype().kind != "i":
        return
    dividend, divisor = (op.cast(x, np.promote_types(op.dtype(), np.int32)) for x in op.inputs)
    quotient = op.Div(dividend, divisor)
    rest = op.Sub(dividend, op.Mul(quotient, divisor))
    if (known := op.constant(1)) is None or (known < 0).any():
        rest = op.Mul(rest, op.Max(op.Min(divisor, 1), -1))
    op.finish(op.Add(quotient, op.Max(op.Min(rest, 0), -1)))


def _truncate_div(op: Edit) -> None:
    if op.dtype().kind == "f":
        quotient = op.Div(*op.inputs)
        op.become("Where", op.Less(quotient, 0), op.Ceil(quotient), op.Floor(quotient))


def _truncate_mod(op: Edit) -> None:
    dividend, divisor = op.inputs
    if op.dtype().kind == "f":
        op.become("Mod", dividend, divisor, fmod=1)
    else:
        op.become("Sub", dividend, op.Mul(op.Div(dividend, divisor), divisor))


def _compare(op: Edit) -> None:
    """tf2onnx compares integers as float32, which cannot tell large ones apart."""
    if op.dtype().kind in "iu" and op.dtype().itemsize >= 4:
        dtype = op.graph.get_dtype(op.inputs[0])  # restated, since tf2onnx goes on to widen a loop's counter
        op.become(op.node.type, *(op.Cast(x, to=dtype) for x in op.inputs))


def _add_n(op: Edit) -> None:
    """ONNX's Sum takes only floats."""
    if op.graph.get_dtype(op.inputs[0]) and op.dtype().kind in "iu":  # a list of tensors has no type
        op.finish(functools.reduce(op.Add, op.inputs))


def _relu(op: Edit) -> None:
    if op.dtype().kind in "iu":
        op.become("Max", op.inputs[0], 0)


def _sum(op: Edit) -> None:
    """ONNX Runtime sums int64 as float64, so the upper and lower halves are summed apart."""
    source, axes = op.node.inputs[0], op.constant(1)
    if op.dtype() != np.int64 or axes is None or not axes.size or (source is not None and source.type == "Cast"):
        return
    upper = op.Div(op.inputs[0], 2**32)
    halves = upper, op.Sub(op.inputs[0], op.Mul(upper, 2**32))
    upper, lower = (op.ReduceSum(x, axes.ravel().tolist(), keepdims=op.attribute("keep_dims", 0)) for x in halves)
    op.become("Add", op.Mul(upper, 2**32), lower)


def _arg_extreme(op: Edit) -> None:
    """The first true value of a mask is a common thing to ask for."""
    if op.dtype().kind in "biu" and op.dtype().itemsize < 4:
        op.feed(0, op.cast(op.inputs[0], np.float32))


def _top_k(op: Edit) -> None:
    """tf2onnx ranks every type as float32."""
    if op.dtype() in (*_WIDE_INTEGERS, np.float64):
        places, dtype = op.node.output[1], op.graph.get_dtype(op.node.output[1])
        op.become("TopK", op.inputs[0], op.Unsqueeze(op.cast(op.inputs[1], np.int64), [0]))
        cast = op.graph.insert_new_node_on_output("Cast", places, name=op.fresh_name(), to=dtype)
        op.graph.copy_shape(places, cast.output[0])
        op.graph.set_dtype(cast.output[0], dtype)
        op.graph.set_dtype(places, onnx.TensorProto.INT64)


CORRECTIONS: dict[str, Correction] = {
    "FloorMod": _floor_mod,
    "FloorDiv": _floor_div,
    "TruncateDiv": _truncate_div,
    **dict.fromkeys(("TruncateMod", "Mod"), _truncate_mod),
    **dict.fromkeys(("Less", "Greater"), _compare),
    "AddN": _add_n,
    "Relu": _relu,
    "Sum": _sum,
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    "TopKV2": _top_k,
}
