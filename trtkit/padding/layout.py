"""Rules for the ops that make, cut and rearrange tensors whose length depends on the data."""

from __future__ import annotations

import itertools

import onnx_ir as ir

from trtkit.onnx.editing import axes_of
from trtkit.padding.editor import Editor, operands
from trtkit.padding.rowwise import again
from trtkit.padding.shapes import SHAPES, margins, operand, windows
from trtkit.padding.sizes import Size
from trtkit.padding.values import UnprovenError, capacity


def transpose(edit: Editor, node: ir.Node) -> list[ir.Value]:
    shape = edit.values.shape(node.inputs[0])
    order = node.attributes.get_ints("perm", range(len(shape))[::-1])
    return again(edit, node, node.inputs, {index: shape[axis] for index, axis in enumerate(order)})


def squeeze(edit: Editor, node: ir.Node) -> list[ir.Value]:
    value, shape = operands(node)[0], edit.values.shape(node.inputs[0])
    if not (axes := axes_of(node)):  # the rank would depend on the data
        raise UnprovenError
    if node.op_type == "Unsqueeze":
        for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
            shape.insert(axis, Size(1))
    else:
        for axis in sorted((axis % len(shape) for axis in axes), reverse=True):
            if (size := shape.pop(axis)).by_data:
                edit.check(("is one", size), edit.op.Equal(size.value(edit.op), 1))
                value = edit.window(value, axis, Size(1))
    return again(edit, node, [value, *node.inputs[1:]], dict(enumerate(shape)))


def reshape(edit: Editor, node: ir.Node) -> list[ir.Value]:
    """The rows before the padded axis must stay rows, so that each one's padding stays at its end."""
    values, product = edit.values, edit.values.algebra.product
    value, before, after = operands(node)[0], values.shape(node.inputs[0]), SHAPES[node.op_type](values, node)
    if [size for size in before if size != 1] == [size for size in after if size != 1]:
        return [edit.reshaped(value, after)]
    padded = [[axis for axis, size in enumerate(shape) if size.by_data] for shape in (before, after)]
    if max(map(len, padded)) > 1:
        raise UnprovenError
    old, new = (axes[0] if axes else 0 for axes in padded)
    if (rows := product(before[:old])) != product(after[:new]):
        raise UnprovenError
    stored = product(values.stored_shape(value)[old:])
    needed = product(map(capacity, after[new:]))
    if (real := product(before[old:])) != product(after[new:]):
        edit.check(("reshapes", real, *after), edit.op.Equal(real.value(edit.op), product(after[new:]).value(edit.op)))
    if stored != needed:
        value = edit.window(edit.reshaped(value, [rows, stored]), 1, needed)
    return [edit.reshaped(value, after)]


def slice_(edit: Editor, node: ir.Node) -> list[ir.Value]:
    value = operands(node)[0]
    for axis, (start, length, step) in windows(edit.values, node).items():
        value = edit.window(value, axis, length, start, step)
    return [edit.values.declare(value, SHAPES["Slice"](edit.values, node))]


def split(edit: Editor, node: ir.Node) -> list[ir.Value]:
    value, lengths = operands(node)[0], edit.values.padding(node.inputs[0])
    axis = node.attributes.get_int("axis", 0) % edit.values.rank(value)
    if axis not in lengths:
        return again(edit, node, node.inputs, lengths)
    sizes = edit.values.sizes(operand(node, 1))
    return [
        edit.values.declare(edit.window(value, axis, size, start), lengths | {axis: size})
        for size, start in zip(sizes, itertools.accumulate(sizes, initial=Size()), strict=False)
    ]


def concat(edit: Editor, node: ir.Node) -> list[ir.Value]:
    op, values = edit.op, edit.values
    axis = node.attributes.get_int("axis", 0) % values.rank(node.inputs[0])
    parts, lengths = edit.aligned(operands(node), skip=axis)
    real = [values.shape(part)[axis] for part in operands(node)]
    stored = list(map(capacity, real))
    total = sum(real, Size())
    joined = values.declare(op.Concat(*parts, axis=axis), {axis: sum(stored, Size())})
    if not any(size.by_data for size in real[:-1]):
        return [values.declare(edit.window(joined, axis, total), lengths | {axis: total})]
    if (key := ("concat", *real)) not in edit.shared.made:
        # Each row moves back by the padding of the parts that end before it.
        used, positions = edit.vector(real[:-1]), edit.positions(total)
        passed = op.GreaterOrEqual(op.Unsqueeze(positions, axes=[1]), op.CumSum(used, 0))
        skipped = op.ReduceSum(op.Where(passed, op.Sub(edit.vector(stored[:-1]), used), 0), axes=[1], keepdims=0)
        edit.shared.made[key] = op.Add(positions, skipped)
    return [values.declare(edit.rows(joined, axis, edit.shared.made[key]), lengths | {axis: total})]


def pad(edit: Editor, node: ir.Node) -> list[ir.Value]:
    op, value = edit.op, operands(node)[0]
    if node.attributes.get_string("mode", "constant") != "constant":
        raise UnprovenError
    before, after = edit.values.shape(value), SHAPES["Pad"](edit.values, node)
    for axis, (start, end) in enumerate(margins(edit.values, node)):
        if start != 0 or end != 0:
            source = op.Sub(edit.positions(after[axis]), start.value(op))
            inside = op.And(op.GreaterOrEqual(source, 0), op.Less(source, before[axis].value(op)))
            moved = edit.window(value, axis, after[axis], start.times(-1))
            value = edit.where(edit.along(inside, axis, len(before)), moved, operand(node, 2) or 0)
    return [edit.values.declare(op.Identity(value), after)]


def tile(edit: Editor, node: ir.Node) -> list[ir.Value]:
    op, value = edit.op, operands(node)[0]
    before, after = edit.values.shape(value), SHAPES["Tile"](edit.values, node)
    for axis, (old, new) in enumerate(zip(before, after, strict=True)):
        if old != new:
            value = edit.rows(value, axis, op.Mod(edit.positions(new), edit.values.algebra.max(old, 1).value(op)))
    return [edit.values.declare(op.Identity(value), after)]


def expand(edit: Editor, node: ir.Node) -> list[ir.Value]:
    """Also for ConstantOfShape."""
    shape = SHAPES[node.op_type](edit.values, node)
    return [edit.values.declare(edit.op.again(node, *node.inputs[:-1], edit.stored(shape))[0], shape)]


def range_(edit: Editor, node: ir.Node) -> list[ir.Value]:
    (length,), (start, _, step) = SHAPES["Range"](edit.values, node), operands(node)
    steps = edit.op.Mul(edit.op.Cast(edit.positions(length), to=start.dtype), step)
    return [edit.values.declare(edit.op.Add(steps, start), [length])]
