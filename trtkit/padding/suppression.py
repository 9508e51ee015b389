"""Rules for non-maximum suppression."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.nms.function import select_boxes
from trtkit.nms.operands import NONE, Layout, Operands, Selection, set_layout
from trtkit.onnx.editing import constant_of, is_op
from trtkit.padding.editor import Editor, operands
from trtkit.padding.nonzero import true_places
from trtkit.padding.shapes import operand
from trtkit.padding.sizes import Size
from trtkit.padding.values import UnprovenError, as_sizes, capacity

_MOST_RESULTS = 1 << 20


def selection(edit: Editor, node: ir.Node) -> list[ir.Value]:
    given = Operands(*node.inputs)
    total = edit.values.algebra.max(edit.values.sizes(given.total)[0], 0)
    *tables, found = _select(edit, given, total)
    return [*(edit.values.declare(edit.window(table, 1, total), {1: total}) for table in tables), found]


def onnx_nms(edit: Editor, node: ir.Node) -> list[ir.Value]:
    """Each class of each image is a selection of its own, and their results are joined."""
    op, values, algebra = edit.op, edit.values, edit.values.algebra
    boxes, scores = operands(node)[:2]
    batch, classes, rows = values.shape(scores)
    if batch.by_data or classes.fixed is None or not operand(node, 2) or values.shape(boxes)[1].by_data != rows.by_data:
        raise UnprovenError
    limit = algebra.max(values.sizes(node.inputs[2])[0], 0)
    groups = algebra.product([batch, classes])
    total = algebra.min(limit, capacity(rows))
    if (read := _rows_read(edit, node.outputs[0])) is not None:
        total = algebra.min(total, read)

    boxes = edit.window(boxes, 1, rows)
    if node.attributes.get_int("center_point_box", 0):
        centres, halves = op.Slice(boxes, [0], [2], [2]), op.Div(op.Slice(boxes, [2], [4], [2]), 2.0)
        boxes = op.Concat(op.Sub(centres, halves), op.Max(op.Add(centres, halves), op.Sub(centres, halves)), axis=2)
    boxes = op.Expand(op.Unsqueeze(boxes, axes=[1]), [1, classes.fixed, 1, 1])
    if operand(node, 4) is None:  # with no threshold, even minus infinity is a candidate
        scores = op.Max(scores, float(np.finfo(np.float32).min))
    iou, threshold = (
        op.Reshape(operand(node, i) or value, np.zeros(0, np.int64)) for i, value in ((3, 0.0), (4, NONE))
    )
    table = [groups, rows, Size(1)]
    wanted = values.declare(op.Expand(True, edit.stored(table)), table)
    boxes, scores = edit.reshaped(boxes, [*table, Size(4)]), edit.reshaped(scores, table)
    chosen = _select(edit, Operands(boxes, scores, wanted, None, None, iou, threshold), total)

    if groups == 1:
        count = values.sizes(chosen.found)[0]
        index = edit.window(op.Squeeze(chosen.rows, axes=[0]), 0, count)
        group = op.Mul(index, 0)
    else:
        slots = values.stored_shape(chosen.rows)[1]
        places, count = true_places(edit, op.Less(edit.positions(slots), op.Unsqueeze(chosen.found, axes=[1])))
        index, group = op.Gather(op.Reshape(chosen.rows, [-1]), places), op.Div(places, slots.value(op))
    columns = (op.Div(group, classes.fixed), op.Mod(group, classes.fixed), index)
    return [values.declare(op.Concat(*(op.Unsqueeze(c, axes=[1]) for c in columns), axis=1), [count, Size(3)])]


def _select(edit: Editor, given: Operands, total: Size) -> Selection:
    """With as many slots as `total` can ever ask for, and by default no other limit."""
    op, values = edit.op, edit.values
    boxes, scores, wanted = given[:3]
    batch, rows, classes = values.shape(scores)
    kinds = values.shape(boxes)[2]
    if batch.by_data or not classes.fixed or not kinds.fixed or total.high > _MOST_RESULTS:
        raise UnprovenError
    slots = max(int(total.high), 1)
    boxes, wanted = (edit.never_empty(edit.window(value, 1, rows), 1) for value in (boxes, wanted))
    scores = edit.filled(scores, NONE)
    if values.stored_shape(boxes)[1] != values.stored_shape(scores)[1]:
        scores = edit.lengthened(scores, 1, Size(1), NONE)
    given = Operands(boxes, scores, wanted, given.per_class or slots, slots, *given[5:])
    chosen = select_boxes(edit.shared.model, op, given)
    set_layout(chosen.found.producer(), Layout(values.stored_shape(scores)[1].fixed, classes.fixed, kinds.fixed, slots))
    for value in chosen:
        values.declare(value, {0: batch})
    found = op.Min(chosen.found, total.value(op))
    tables = chosen[:3]
    if total != slots:
        real = op.Less(edit.positions(Size(slots)), total.value(op))
        tables = tuple(edit.where(real, table, 0) for table in tables)  # type: ignore[assignment]
    if batch.fixed is not None:
        counts = [values.element(found, image, 0, slots) for image in range(batch.fixed)]
        values.followed[found] = as_sizes(counts, [batch.fixed])
    return Selection(*tables, found)


def _rows_read(edit: Editor, value: ir.Value) -> int | None:
    """How many leading rows of a result are ever read, as where a detector keeps its best hundred."""
    most = 0
    if value.is_graph_output() or not value.uses():  # the result of a body that is being inlined has none yet
        return None
    for user in value.consumers():
        axis, read = user.attributes.get_int("axis", 0), None
        if user.inputs[0] is not value or value in user.inputs[1:]:
            return None
        if is_op(user, "Slice"):
            start, end, axes, step = (_single(operand(user, index), default) for index, default in _SLICE_DEFAULTS)
            if (start, axes, step) == (0, 0, 1) and end is not None and end >= 0:
                read = end
            axis = axes or 0
        elif is_op(user, "Squeeze"):
            axis = _single(operand(user, 1), None) or 0
        if read is None and (
            is_op(user, "Identity", "Cast") or (is_op(user, "Gather", "Slice", "Squeeze") and axis > 0)
        ):
            result = user.outputs[0]
            read = _rows_read(edit, edit.shared.leads_to.get(result, result))
        if read is None:
            return None
        most = max(most, read)
    return most


_SLICE_DEFAULTS = ((1, None), (2, None), (3, 0), (4, 1))


def _single(value: ir.Value | None, default: int | None) -> int | None:
    if value is None:
        return default
    array = constant_of(value)
    return int(array.item()) if array is not None and array.size == 1 else None
