"""Replace a branch or a loop with its body where shapes and constants settle what it does.

TensorFlow's `map_fn` is such a loop. Left as it is, it hides every shape that follows it.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import add_constant, constant_of, fresh_name, helper_node, is_op, name_of, written
from trtkit.onnx.exclusion import is_excluded
from trtkit.onnx.ops import Annotate
from trtkit.onnx.origins import origins, set_origins
from trtkit.onnx.patterns import source


class Copy(NamedTuple):
    """A body's nodes, placed before their owner and not annotated yet."""

    nodes: list[ir.Node]
    ends: list[ir.Node]  # an Identity for each result, since the node before it may be replaced

    def annotated(self, annotate: Annotate) -> list[ir.Value]:
        for node in self.nodes:
            annotate(node)
        return [annotate(node)[0] for node in self.ends]


def inline_if_settled(node: ir.Node, annotate: Annotate, *, most_nodes: int) -> list[ir.Value] | None:
    """The results of the nodes that were added. A loop of several turns is unrolled up to `most_nodes`.

    A loop that turns out not to be settled leaves unused nodes behind.
    """
    if not is_op(node, "If", "Loop") or is_excluded(node):
        return None
    if node.op_type == "Loop":
        return _unrolled(node, annotate, most_nodes)
    if (condition := constant_of(node.inputs[0])) is None:
        return None
    return copy_body(node, "then_branch" if condition.item() else "else_branch", []).annotated(annotate)


def _unrolled(loop: ir.Node, annotate: Annotate, most_nodes: int) -> list[ir.Value] | None:
    """Only a map is unrolled: turns that feed each other would gain little, and can take minutes to compile."""
    limit, condition, *carried = loop.inputs
    turns = np.array(np.inf) if limit is None else constant_of(limit)
    starts = np.array(True) if condition is None else constant_of(condition)
    if turns is None or starts is None or turns.item() < 1 or not starts.item() or (graph := loop.graph) is None:
        return None
    body = loop.attributes["body"].as_graph()
    size, rank = sum(1 for _ in body.all_nodes()), len(body.inputs[0].shape or ())
    stacks: list[Sequence[ir.Value]] = []
    for turn in itertools.count():
        arguments = [add_constant(graph, np.full([1] * rank, turn)), add_constant(graph, np.array(True)), *carried]
        again, *results = copy_body(loop, "body", arguments).annotated(annotate)
        stacks.append(results[len(carried) :])
        goes_on = np.array(True) if condition is None else constant_of(again)  # with no condition, it is ignored
        if turn + 1 >= turns.item() or (goes_on is not None and not goes_on.item()):
            break
        independent = all(map(_is_independent, carried, results))
        expected_turns = turn + 2 if turns.item() >= 2**31 - 1 else turns.item()
        if goes_on is None or not independent or expected_turns * size > most_nodes:
            return None
        carried = list(results[: len(carried)])
    return [*results[: len(carried)], *(_stacked(loop, values, annotate) for values in zip(*stacks, strict=True))]


def _is_independent(before: ir.Value | None, after: ir.Value) -> bool:
    return after.const_value is not None or source(after) is source(before)


def _stacked(loop: ir.Node, values: Sequence[ir.Value], annotate: Annotate) -> ir.Value:
    def add(op_type: str, inputs: list[ir.Value], **attributes: Any) -> ir.Value:
        loop.prepend(node := helper_node(loop, op_type, inputs, None, **attributes))
        return annotate(node)[0]

    assert loop.graph is not None
    if loop.graph.opset_imports[""] >= 13:
        rows = [add("Unsqueeze", [value, add_constant(loop.graph, np.array([0]))]) for value in values]
    else:
        rows = [add("Unsqueeze", [value], axes=[0]) for value in values]
    return add("Concat", rows, axis=0) if len(rows) > 1 else rows[0]


def copy_body(owner: ir.Node, attribute: str, arguments: Sequence[ir.Value | None]) -> Copy:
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
    ends = [helper_node(owner, "Identity", [given.get(result, result)], None) for result in results]
    owner.prepend([*nodes, *ends])
    return Copy(nodes, ends)
