"""Name the ops that must stay on TensorFlow, since ONNX or ONNX Runtime would get them wrong or not load them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from trtkit.onnx import reasons
from trtkit.tf.runtime import tf

_LONGEST_FFT = 8192  # as a matrix product it has 270 MB of weights
_MOST_AXES = 8

_SUMS = "Sum Mean Prod Cumsum Cumprod Pow Conv2D SegmentSum UnsortedSegmentSum"
_ORDERS = "Max Min Maximum Minimum ClipByValue Relu Relu6"
_OF_UNSIGNED = f"{_SUMS} Max Min ArgMax ArgMin TopKV2 Pad PadV2 MirrorPad"
_LACKING = {
    dtype: frozenset(ops.split())
    for dtype, ops in {
        "uint8": _SUMS,
        "int8": f"{_SUMS} RightShift",
        "int16": f"{_SUMS} {_ORDERS}",
        "uint16": f"{_SUMS} {_ORDERS}",
        "int32": "Conv2D InvertPermutation",
        "uint32": _OF_UNSIGNED,
        "int64": "Pow",
        "uint64": _OF_UNSIGNED,
        "float16": "ScatterNd TensorScatterAdd TensorScatterSub SegmentSum UnsortedSegmentSum",
        "float64": "Acos Acosh Asin Asinh Atan Atan2 Atanh Cosh Sinh Tan Erf Erfc Expm1 Log1p Xlog1py Elu Selu "
        "Softplus Softsign AvgPool AvgPool3D Conv2D Conv3D Conv2DBackpropInput Conv3DBackpropInputV2 "
        "DepthwiseConv2dNative",
        "string": "Add AddV2 Equal NotEqual Pad PadV2 MirrorPad",
    }.items()
}
_ALWAYS = {
    "AdjustSaturation": "tf2onnx's formula gives other colours",
    "SparseSoftmaxCrossEntropyWithLogits": "tf2onnx's formula overflows on large logits",
    **dict.fromkeys(("StringLower", "StringUpper"), "ONNX Runtime's case mapping depends on the locale"),
    **dict.fromkeys(
        (
            *(f"{order}Segment{kind}" for order in ("", "Unsorted") for kind in ("Max", "Min", "Mean", "Prod")),
            *(f"SparseSegment{kind}{n}" for kind in ("Sum", "Mean", "SqrtN") for n in ("", "WithNumSegments")),
        ),
        "tf2onnx gets empty segments wrong",
    ),
}


def reason_to_distrust(op: Any) -> str | None:
    """`op` is a `tf.Operation`."""
    kind, dtypes = op.type, {tensor.dtype.name for tensor in op.outputs}
    if kind in _TYPED:
        dtype = op.get_attr("T").name
        if kind in _LACKING.get(dtype, ()):
            return reasons.NO_KERNEL.format(kind, dtype)
    if "bfloat16" in dtypes or any(tensor.dtype == tf.bfloat16 for tensor in op.inputs):
        return "ONNX Runtime cannot compute in bfloat16; use the float32 or mixed_float16 policy"
    check, reason = _SOMETIMES.get(kind, (None, _ALWAYS.get(kind)))
    return reason if check is None or check(op) else None


def _spatial(op: Any, per_axis: Any) -> list[Any]:
    return list(per_axis[2:] if op.get_attr("data_format").startswith(b"NC") else per_axis[1:-1])


def _is_open(op: Any, tensor: Any) -> bool:
    return tensor.shape.rank is None or None in _spatial(op, tensor.shape)


def _pools_channels(op: Any) -> bool:
    return any(math.prod(steps) != math.prod(_spatial(op, steps)) for steps in map(op.get_attr, ("ksize", "strides")))


def _averages_sparsely(op: Any) -> bool:
    """With padding that depends on an open size, and must not count."""
    steps = list(zip(op.get_attr("ksize"), op.get_attr("strides"), strict=True))
    varies = any(stride > size for size, stride in steps) and any(min(pair) > 1 for pair in steps)
    return varies and op.get_attr("padding") == b"SAME" and _is_open(op, op.inputs[0])


def _is_placed_wrongly(op: Any) -> bool:
    channels_first = op.get_attr("data_format").startswith(b"NC")
    unsized = _is_open(op, op.inputs[2]) and (channels_first or not _is_open(op, op.outputs[0]))
    return unsized or op.get_attr("padding") == b"EXPLICIT"


def _resizes_open_sizes(op: Any) -> bool:
    return not all(tensor.shape[1:3].is_fully_defined() for tensor in (op.inputs[0], op.outputs[0]))


def _may_start_before_first(op: Any) -> bool:
    """Going backwards from there gives nothing in TensorFlow, and the first element in ONNX."""
    strides = tf.get_static_value(op.inputs[3])
    if strides is None or (strides > 0).all():
        return False
    begin, shape = tf.get_static_value(op.inputs[1]), op.inputs[0].shape
    plain = shape.rank is not None and not op.get_attr("ellipsis_mask") | op.get_attr("new_axis_mask")
    stated = (axis for axis, stride in enumerate(strides) if stride < 0 and not op.get_attr("begin_mask") >> axis & 1)
    return any(begin is None or begin[axis] < -((plain and shape[axis]) or 1) for axis in stated)


def _quantizes_otherwise(op: Any) -> bool:
    bits = tf.get_static_value(op.inputs[3]) if op.type.endswith("V3") else op.get_attr("num_bits")
    halves_up = not op.type.endswith("V3") and op.get_attr("round_mode") == b"HALF_UP"
    signed = op.get_attr("signed_input")
    return bits != 8 or halves_up or op.get_attr("narrow_range" if signed else "range_given") == signed


def _formats(op: Any) -> bool:
    return not op.inputs[0].dtype.is_integer or op.get_attr("width") > 0


def _is_long_fft(op: Any) -> bool:
    length = tf.get_static_value(op.inputs[1])
    return length is not None and length[0] > _LONGEST_FFT


def _may_pass_53_bits(op: Any) -> bool:
    """The product of a shape does not."""
    shape = op.inputs[0].shape
    return op.inputs[0].dtype == tf.int64 and (shape.rank != 1 or (shape[0] or math.inf) > _MOST_AXES)


_TYPED = frozenset().union(*_LACKING.values())
_SOMETIMES: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(("MaxPool", "MaxPool3D"), (_pools_channels, "ONNX does not pool over channels")),
    **dict.fromkeys(
        ("AvgPool", "AvgPool3D"),
        (_averages_sparsely, "ONNX Runtime cannot pad an open size for a stride above the window; fix the size"),
    ),
    **dict.fromkeys(
        ("Conv2DBackpropInput", "Conv3DBackpropInputV2"),
        (_is_placed_wrongly, "tf2onnx misplaces this transposed convolution; use fixed sizes and SAME or VALID"),
    ),
    **dict.fromkeys(
        (f"QuantizeAndDequantizeV{version}" for version in (2, 3, 4)),
        (_quantizes_otherwise, "ONNX quantises only to the full range of 8 bits, with halves to even"),
    ),
    "ResizeArea": (_resizes_open_sizes, "tf2onnx averages areas only between fixed sizes"),
    "StridedSlice": (_may_start_before_first, "ONNX differs where a backward slice starts before the first element"),
    "ReverseSequence": (
        lambda op: {op.get_attr("seq_dim"), op.get_attr("batch_dim")} != {0, 1},
        "ONNX reverses sequences only on the first two axes",
    ),
    "TopKV2": (lambda op: tf.get_static_value(op.inputs[1]) == 0, "ONNX cannot take the best 0"),
    "AsString": (_formats, "ONNX formats numbers otherwise"),
    "RFFT": (_is_long_fft, f"an FFT of over {_LONGEST_FFT} samples is too large as a matrix product"),
    "Prod": (_may_pass_53_bits, "ONNX Runtime multiplies int64 as float64"),
}
