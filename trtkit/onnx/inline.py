"""Replace a branch or a loop with its body where shapes and constants settle what it does.

TensorFlow's `map_fn` over a batch of one is such a loop. Left as it is, it hides every shape that follows it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import (
    add_constant,
    constant_of,
    fresh_name,
    insert_before,
    is_op,
    name_of,
    nested_nodes,
    replace_value,
    written,
)
from trtkit.onnx.exclusion import is_excluded
from trtkit.onnx.origins import origins, set_origins

Annotate = Callable[[ir.Node], None]


def inline_if_settled(node: ir.Node, annotate: Annotate) -> bool:
    """`annotate` is called on each new node in turn, and must work out its shapes and constants."""
    if not is_op(node, "If", "Loop") or is_excluded(node):
        return False
    # NMS cannot join an engine, and its thousands of helpers would only be scattered over more segments.
    if any(is_op(inner, "NonMaxSuppression") for inner in nested_nodes(node)):
        return False
    results = (_taken_branch if node.op_type == "If" else _only_turn)(node, annotate)
    if results is None:
        return False
    for old, result in zip(node.outputs, results, strict=True):
        if old.name:
            replace_value(old, _add(node, "Identity", [result], annotate))
    _discard(node)
    return True


def _taken_branch(node: ir.Node, annotate: Annotate) -> list[ir.Value] | None:
    if (condition := constant_of(node.inputs[0])) is None:
        return None
    return _copy_body(node, "then_branch" if condition.item() else "else_branch", [], annotate)


def _only_turn(loop: ir.Node, annotate: Annotate) -> list[ir.Value] | None:
    """The loop's results, if it runs exactly once."""
    limit, condition, *carried = loop.inputs
    turns = np.array(np.inf) if limit is None else constant_of(limit)
    starts = np.array(True) if condition is None else constant_of(condition)
    if turns is None or starts is None or turns.item() < 1 or not starts.item() or loop.graph is None:
        return None
    graph, before = loop.graph, set(loop.graph)
    arguments = [add_constant(graph, np.array(0)), condition or add_constant(graph, np.array(True)), *carried]
    again, *results = _copy_body(loop, "body", arguments, annotate)

    goes_on = None if condition is None else constant_of(again)  # with no condition, the body's is ignored
    if turns.item() > 1 and (goes_on is None or goes_on.item()):
        for added in [node for node in graph if node not in before]:
            _discard(added)
        return None
    return [*results[: len(carried)], *(_stacked(loop, value, annotate) for value in results[len(carried) :])]


def _stacked(loop: ir.Node, value: ir.Value, annotate: Annotate) -> ir.Value:
    assert loop.graph is not None
    if loop.graph.opset_imports[""] >= 13:
        return _add(loop, "Unsqueeze", [value, add_constant(loop.graph, np.array([0]))], annotate)
    return _add(loop, "Unsqueeze", [value], annotate, axes=[0])


def _add(owner: ir.Node, op_type: str, inputs: list[ir.Value], annotate: Annotate, **attributes: Any) -> ir.Value:
    value = insert_before(owner, op_type, inputs, None, **attributes)
    annotate(_producer(value))
    return value


def _copy_body(
    owner: ir.Node, attribute: str, arguments: Sequence[ir.Value | None], annotate: Annotate
) -> list[ir.Value]:
    graph, body = owner.graph, owner.attributes[attribute].as_graph().clone(allow_outer_scope_values=True)
    assert graph is not None
    nodes, results = list(body), list(body.outputs)
    given = dict(zip(body.inputs, arguments, strict=True))
    given |= {v: add_constant(graph, a) for v in body.initializers.values() if (a := constant_of(v)) is not None}
    body.outputs.clear()
    for inner, outer in given.items():
        for user, index in list(inner.uses()):
            user.replace_input_with(index, outer)
    body.remove(nodes)
    for node in nodes:
        set_origins(node, origins(node))
        node.name = fresh_name(graph, name_of(node))
        for value in written(node):
            value.name, value.const_value = fresh_name(graph, name_of(value)), None
    owner.prepend(nodes)
    # A body may return an inner node's result that is itself inlined, so each is read through a copy.
    copies = [insert_before(owner, "Identity", [given.get(result, result)], None) for result in results]
    for node in (*nodes, *map(_producer, copies)):
        annotate(node)
    return copies


def _producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def _discard(node: ir.Node) -> None:
    """onnx-ir would go on counting the nodes in its bodies as users of the values that they capture."""
    for inner in nested_nodes(node):
        for index in range(len(inner.inputs)):
            inner.replace_input_with(index, None)
    assert node.graph is not None
    node.graph.remove(node)
