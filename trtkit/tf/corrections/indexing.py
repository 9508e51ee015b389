"""Ops that choose, move and scatter elements."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir

from trtkit.onnx.editing import is_op
from trtkit.onnx.origins import chief_origin
from trtkit.tf.corrections.edit import Correction, Edit

_WHERE_TYPES = (
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.FLOAT16,
    onnx.TensorProto.DOUBLE,
    onnx.TensorProto.INT32,
    onnx.TensorProto.INT64,
)


def _one_hot(op: Edit) -> None:
    """A negative index selects nothing in TensorFlow, as one past the end does in ONNX."""
    index = op.cast(op.inputs[0], np.promote_types(op.dtype(), np.int32))
    op.feed(0, op.Where(op.Less(index, 0), op.cast(op.inputs[1], op.dtype(index)), index))
    op.graph.copy_shape(index, op.inputs[0])


def _select(op: Edit) -> None:
    """tf2onnx multiplies both sides by a mask and adds them, so an infinity on the side not taken gives NaN."""
    condition, *sides = op.inputs
    if op.graph.get_dtype(sides[0]) not in _WHERE_TYPES:
        return
    if op.node.type == "Select":  # its condition may choose whole rows
        ranks = [op.graph.get_rank(tensor) for tensor in (condition, op.node.output[0])]
        if None in ranks:
            return
        if 0 < ranks[0] < ranks[1]:
            condition = op.Unsqueeze(condition, list(range(*ranks)))
    op.become("Where", condition, *sides)


def _count_axis_from_front(op: Edit) -> None:
    """The axis is the last input."""
    axis, rank = op.constant(-1), op.graph.get_rank(op.inputs[0])
    if axis is not None and rank and axis < 0:
        op.feed(len(op.inputs) - 1, axis + rank)


def _gather(op: Edit) -> None:
    if depth := op.attribute("batch_dims", 0):
        _count_axis_from_front(op)
        if depth < 0 and (rank := op.graph.get_rank(op.inputs[1])):
            op.node.set_attr("batch_dims", depth + rank)


def _reshape(op: Edit) -> None:
    """By default, ONNX takes a size of 0 to mean the size that was there."""
    if (shape := op.constant(1)) is not None and 0 in shape and -1 not in shape:
        op.become("Reshape", op.inputs[0], shape.ravel().tolist(), allowzero=1)


def _split(op: Edit) -> None:
    """tf2onnx works out a size of -1 only from a fixed shape."""
    sizes, axis, shape = op.constant(1), op.constant(2), op.graph.get_shape(op.inputs[0])
    if axis is None or (sizes is not None and (-1 not in sizes or (shape and shape[axis.item()] >= 0))):
        return
    stated = op.cast(op.inputs[1], np.int64)
    rest = op.Sub(op.size(op.inputs[0], axis.item()), op.ReduceSum(op.Max(stated, 0)))
    op.become("Split", op.inputs[0], op.Where(op.Less(stated, 0), rest, stated), axis=axis.item())


def _segment_sum(op: Edit) -> None:
    """tf2onnx's form fails on no rows. Negative segments are dropped, by way of a spare one at the end."""
    rows, segments = op.inputs[0], op.cast(op.inputs[1], np.int64)
    if (depth := op.graph.get_rank(segments) if op.node.type == "UnsortedSegmentSum" else 1) is None:
        return
    if op.node.type == "UnsortedSegmentSum":
        count = op.Reshape(op.cast(op.inputs[2], np.int64), [1])
    else:
        count = op.Add(op.ReduceMax(op.Concat(segments, [-1], axis=0)), 1)
    shape = op.Concat(op.Add(count, 1), op.Shape(rows, start=depth), axis=0)
    places = op.Unsqueeze(op.Max(segments, -1), [-1])
    sums = op.ScatterND(op.Expand(np.zeros((), op.dtype()), shape), places, rows, reduction="add")
    op.become("Slice", sums, [0], count, [0])


def _band_part(op: Edit) -> None:
    """tf2onnx multiplies by a mask, which turns the infinities of an attention mask into NaN."""
    lower, upper = op.constant(1), op.constant(2)
    if op.dtype().kind == "f" and lower is not None and upper is not None:
        band = op.inputs[0] if lower < 0 else op.Trilu(op.inputs[0], np.int64(-lower.item()), upper=1)
        op.finish(band if upper < 0 else op.Trilu(band, np.int64(upper.item()), upper=0))


def sum_repeated_updates(node: ir.Node) -> None:
    """As `tf.scatter_nd` does."""
    if is_op(node, "ScatterND") and chief_origin(node).op == "ScatterNd":
        node.attributes.add(ir.AttrString("reduction", "add"))


CORRECTIONS: dict[str, Correction] = {
    "OneHot": _one_hot,
    **dict.fromkeys(("Select", "SelectV2"), _select),
    "GatherV2": _gather,
    "Reshape": _reshape,
    "MatrixBandPart": _band_part,
    "SplitV": _split,
    **dict.fromkeys(("SegmentSum", "UnsortedSegmentSum"), _segment_sum),
}
