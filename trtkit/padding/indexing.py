"""Rules for gathering and scattering, where padding must never be taken for an index."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from trtkit.onnx.editing import constant_of
from trtkit.padding.editor import Editor, operands
from trtkit.padding.rowwise import again
from trtkit.padding.sizes import Size
from trtkit.padding.values import UnprovenError


def gather(edit: Editor, node: ir.Node) -> list[ir.Value]:
    """Also for GatherElements."""
    table, indices = operands(node)
    shape, picks = edit.values.shape(table), edit.values.shape(indices)
    axis = node.attributes.get_int("axis", 0) % len(shape)
    if node.op_type == "Gather":
        result = [*shape[:axis], *picks, *shape[axis + 1 :]]
    elif all(a == b for index, (a, b) in enumerate(zip(shape, picks, strict=True)) if index != axis):
        result = picks
    else:
        raise UnprovenError
    known = None if edit.values.padding(indices) else constant_of(indices)
    if shape[axis].by_data and known is not None and known.size:
        edit.check_at_most(Size(int(max(known.max() + 1, -known.min()))), shape[axis])
    inputs = [edit.never_empty(table, axis), _valid(edit, indices, [shape[axis]], 0)]
    return again(edit, node, inputs, dict(enumerate(result)))


def gather_nd(edit: Editor, node: ir.Node) -> list[ir.Value]:
    table, indices = operands(node)
    shape, (*picks, depth) = edit.values.shape(table), edit.values.shape(indices)
    batch = node.attributes.get_int("batch_dims", 0)
    if depth.fixed is None or shape[:batch] != picks[:batch]:
        raise UnprovenError
    end = batch + depth.fixed
    for axis in range(batch, end):
        table = edit.never_empty(table, axis)
    return again(edit, node, [table, _valid(edit, indices, shape[batch:end], 0)], dict(enumerate(picks + shape[end:])))


def scatter(edit: Editor, node: ir.Node) -> list[ir.Value]:
    """ScatterND and ScatterElements. Padding is written to one more row, which is then cut off."""
    table, indices, updates = operands(node)
    shape, picks = edit.values.shape(table), edit.values.shape(indices)
    axis = node.attributes.get_int("axis", 0) % len(shape)
    spare = edit.values.stored_shape(table)[axis]
    if node.op_type == "ScatterElements":
        indexed, dump = [shape[axis]], [spare]
        fits = edit.values.shape(updates) == picks and all(
            a == b for index, (a, b) in enumerate(zip(shape, picks, strict=True)) if index != axis
        )
    else:
        depth = picks[-1].fixed or 0
        indexed, dump = shape[:depth], [spare, *[Size()] * (depth - 1)]
        fits = depth > 0 and edit.values.shape(updates) == picks[:-1] + shape[depth:]
    if not fits:
        raise UnprovenError
    indices = _valid(edit, indices, indexed, edit.op.Cast(edit.vector(dump), to=indices.dtype), lengthened=True)
    (written,) = edit.op.again(node, edit.lengthened(table, axis, Size(1)), indices, updates)
    return [edit.values.declare(edit.window(written, axis, shape[axis]), shape)]


def _valid(
    edit: Editor, indices: ir.Value, sizes: Sequence[Size], filler: ir.Value | int, *, lengthened: bool = False
) -> ir.Value:
    """Indices whose negative ones count from the real end, and whose padding is `filler`."""
    op, lengths, known = edit.op, edit.values.padding(indices), constant_of(indices)
    end_moves = lengthened or edit.shared.may_be_empty or any(size.by_data for size in sizes)
    if end_moves and (known is None or (known < 0).any()):
        ends = op.Cast(edit.vector(sizes) if len(sizes) > 1 else sizes[0].value(op), to=indices.dtype)
        negative = op.Less(indices, op.Cast(0, to=indices.dtype))
        indices = edit.values.declare(op.Where(negative, op.Add(indices, ends), indices), lengths)
    return edit.filled(indices, filler)
