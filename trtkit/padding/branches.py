"""Turn an `If` that is decided at run time into plain ops. It blocks CUDA graphs, and TensorRT can get it wrong."""

from __future__ import annotations

import functools
from collections.abc import Callable

import onnx_ir as ir

from trtkit.onnx.editing import constant_of, is_op, static_shape, subgraphs
from trtkit.onnx.exclusion import exclusion_reason
from trtkit.onnx.inline import copy_body
from trtkit.onnx.ops import Annotate, Ops
from trtkit.padding.editor import Editor, operands
from trtkit.padding.rowwise import ELEMENTWISE, REDUCTIONS
from trtkit.padding.values import UnprovenError

_BRANCHES = ("then_branch", "else_branch")
_MOST_NODES = 200
# Cheap, and unable to fail on what the other branch was meant for.
_HARMLESS = (
    *ELEMENTWISE,
    *REDUCTIONS,
    *("Shape", "Size", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Concat", "Split", "Expand", "Pad"),
    *("Constant", "ConstantOfShape", "NonMaxSuppression"),
)


def is_small_branch(node: ir.Node) -> bool:
    small = is_op(node, "If") and all(len(body) <= _MOST_NODES for body in subgraphs(node))
    return small and exclusion_reason(node) is None


def merge_twins(edit: Editor, node: ir.Node, ops_for: Callable[[ir.Node], Ops]) -> list[ir.Value]:
    """Branches that do the same ops on other operands become those ops on the chosen operands."""
    bodies = [node.attributes[name].as_graph() for name in _BRANCHES]
    choose = ops_for(node)

    def inner(value: ir.Value) -> tuple[ir.Node | None, ir.Value]:
        while (source := value.producer()) is not None and source.graph in bodies:
            if not is_op(source, "Identity"):
                return source, value
            value = operands(source)[0]
        return None, value

    def outer(value: ir.Value) -> ir.Value:
        return choose.value(constant_of(value)) if value.graph in bodies else value

    @functools.cache
    def merged_nodes(a: ir.Node, b: ir.Node) -> list[ir.Value]:
        if a.domain or subgraphs(a) or _form(a) != _form(b):
            raise UnprovenError
        may_differ = is_op(a, *ELEMENTWISE, "Concat")
        pairs = zip(a.inputs, b.inputs, strict=True)
        return ops_for(a).again(a, *(x and y and merged(x, y, may_differ=may_differ) for x, y in pairs))

    def merged(a: ir.Value, b: ir.Value, *, may_differ: bool) -> ir.Value:
        (first, a), (second, b) = inner(a), inner(b)
        if first is not None and second is not None and a.index() == b.index():
            return merged_nodes(first, second)[a.index() or 0]
        if first is not None or second is not None:
            raise UnprovenError
        a, b = outer(a), outer(b)
        if a is b or (_are_equal_constants(a, b) and edit.values.shape(a) == edit.values.shape(b)):
            return a
        if not may_differ or a.dtype in (None, ir.DataType.BOOL) or edit.values.shape(a) != edit.values.shape(b):
            raise UnprovenError
        return choose.Where(choose.Squeeze(node.inputs[0]), a, b)

    return [merged(a, b, may_differ=True) for a, b in zip(bodies[0].outputs, bodies[1].outputs, strict=True)]


def compute_both(edit: Editor, node: ir.Node, annotate: Annotate) -> list[ir.Value]:
    """Run both branches, and keep one's results. Not for a branch on shapes, since each side may suit only its own."""
    values, condition = edit.values, operands(node)[0]
    if condition not in values.by_data or not all(_is_harmless(inner) for body in subgraphs(node) for inner in body):
        raise UnprovenError
    sides = []
    for name in _BRANCHES:
        copy = copy_body(node, name, [])
        edit.shared.leads_to.update(zip((end.outputs[0] for end in copy.ends), node.outputs, strict=True))
        sides.append(copy.annotated(annotate))
    results = []
    for pair in zip(*sides, strict=True):
        if values.rank(pair[0]) != values.rank(pair[1]):
            raise UnprovenError
        sizes = zip(*map(values.shape, pair), strict=True)
        shape = [values.algebra.either(values.sizes(condition)[0], a, b) for a, b in sizes]
        stored = [value for value in pair if 0 not in (static_shape(value) or ())] or list(pair)
        for axis, size in enumerate(shape):
            stored = [edit.window(value, axis, size) for value in stored]
        results.append(values.declare(edit.where(edit.op.Squeeze(condition), stored[0], stored[-1]), shape))
    return results


def _form(node: ir.Node) -> tuple[object, ...]:
    attributes = sorted(ir.serde.serialize_attribute(a).SerializeToString() for a in node.attributes.values())
    return node.domain, node.op_type, [value is None for value in node.inputs], len(node.outputs), attributes


def _are_equal_constants(a: ir.Value, b: ir.Value) -> bool:
    x, y = constant_of(a), constant_of(b)
    return x is not None and y is not None and (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())


def _is_harmless(node: ir.Node) -> bool:
    if (is_op(node, "Div", "Mod") and operands(node)[1].dtype != ir.DataType.FLOAT) or is_op(node, "Gather"):
        return constant_of(node.inputs[1]) is not None or is_op(operands(node)[1].producer(), "Constant")
    return is_op(node, *_HARMLESS)
