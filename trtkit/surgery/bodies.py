"""Follow types and shapes through branches and loops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
import onnx_ir as ir

from trtkit.folding.propagate import set_content
from trtkit.onnx.editing import constant_of, upstream
from trtkit.onnx.patterns import source
from trtkit.surgery.sizes import Size, common_sizes, sizes_of
from trtkit.tensors import Array

_MOST_STEPS = 5000  # nodes that are visited to count the turns of a loop


class Walk(Protocol):
    """What these rules need of the inference that calls them."""

    def set_sizes(self, value: ir.Value, sizes: Sequence[Size] | None) -> None: ...
    def content(self, value: ir.Value | None) -> Array | None: ...
    def visit(self, body: Iterable[ir.Node], *, sure_to_run: bool = False) -> None: ...


def _branch(walk: Walk, node: ir.Node) -> None:
    bodies = [node.attributes[name].as_graph() for name in ("else_branch", "then_branch")]
    condition = constant_of(node.inputs[0])
    possible = bodies if condition is None else [bodies[bool(condition.item())]]
    for body in bodies:
        walk.visit(body, sure_to_run=possible == [body])
    for value, one, other in zip(node.outputs, possible[0].outputs, possible[-1].outputs, strict=True):
        value.type = one.type or other.type or value.type
        walk.set_sizes(value, common_sizes(sizes_of(one), sizes_of(other)))
        if one is other:
            value.const_value = one.const_value


def _settle(
    walk: Walk, body: ir.Graph, carried: Sequence[tuple[ir.Value | None, ir.Value, ir.Value, ir.Value]]
) -> None:
    """Start from the shapes of the first turn, and open each size that a turn changes.

    Args:
        carried: For each variable: its start, the body's input and output, and the node's result.
    """
    held = [sizes_of(start) for start, *_ in carried]
    while True:
        for (start, inner, _, result), sizes in zip(carried, held, strict=True):
            inner.type = result.type = (start and start.type) or inner.type
            walk.set_sizes(inner, sizes)
            walk.set_sizes(result, sizes)
        walk.visit(body)
        before, held = held, [common_sizes(s, sizes_of(c[2])) for s, c in zip(held, carried, strict=True)]
        if held == before:
            return


def _loop(walk: Walk, node: ir.Node) -> None:
    body, (limit, condition, *starts) = (
        node.attributes["body"].as_graph(),
        (*node.inputs, None)[: max(len(node.inputs), 2)],
    )
    stated = [(inner.type, inner.shape) for inner in body.inputs]
    turns = _count_turns(walk, body, limit, condition, starts)
    for inner, (kind, shape) in zip(body.inputs, stated, strict=True):
        inner.type, inner.shape, inner.const_value = kind, shape, None
    for inner, dtype in zip(body.inputs, (ir.DataType.INT64, ir.DataType.BOOL), strict=False):
        inner.type = inner.type or ir.TensorType(dtype)
    _settle(walk, body, list(zip(starts, body.inputs[2:], body.outputs[1:], node.outputs, strict=False)))
    for inner, result in list(zip(body.outputs[1:], node.outputs, strict=True))[len(starts) :]:
        sizes, result.type = sizes_of(inner), inner.type or result.type
        walk.set_sizes(result, None if sizes is None else [turns, *sizes])


def _count_turns(
    walk: Walk, body: ir.Graph, limit: ir.Value | None, condition: ir.Value | None, starts: Sequence[ir.Value | None]
) -> Size:
    """A condition that only counters decide, as in TensorFlow's `map_fn`, is followed turn by turn."""
    most = math.inf if limit is None else None if (count := walk.content(limit)) is None else count.item()
    if most is None or not (condition is None or _is_true(condition)):
        return None
    again, *results = body.outputs
    if source(again) is body.inputs[1] or _is_true(again):
        return None if limit is None else max(most, 0) if isinstance(most, int) else str(most)
    held = [None if start is None or start.const_value is None else walk.content(start) for start in starts]
    counters = [result for result, start in zip(results, held, strict=False) if start is not None]
    nodes, ranks = upstream(list(body), [again, *counters]), [len(inner.shape or ()) for inner in body.inputs[:2]]
    for turn in range(_MOST_STEPS // max(len(nodes), 1) if not isinstance(most, str) else 0):
        if turn >= most:
            return turn
        firsts = [np.full([1] * rank, first) for rank, first in zip(ranks, (turn, True), strict=True)]
        for inner, content in zip(body.inputs, [*firsts, *held], strict=True):
            inner.shape = inner.const_value = None
            if content is not None:
                set_content(inner, content)
        walk.visit(nodes)
        if again.const_value is None or not _is_true(again):
            return None if again.const_value is None or condition is None else turn + 1
        held = [None if old is None else constant_of(new) for old, new in zip(held, results, strict=False)]
    return None


def _scan(walk: Walk, node: ir.Node) -> None:
    body, turns = node.attributes["body"].as_graph(), None
    states = len(node.inputs) - node.attributes.get_int("num_scan_inputs", 0)
    read, stacked = (node.attributes.get_ints(f"scan_{end}_axes") or itertools.repeat(0) for end in ("input", "output"))
    for outer, inner, axis in zip(node.inputs[states:], body.inputs[states:], read, strict=False):
        sizes, inner.type = sizes_of(outer), (outer and outer.type) or inner.type
        turns = sizes.pop(axis) if sizes else turns
        walk.set_sizes(inner, sizes)
    _settle(walk, body, list(zip(node.inputs[:states], body.inputs, body.outputs, node.outputs, strict=False)))
    for inner, result, axis in zip(body.outputs[states:], node.outputs[states:], stacked, strict=False):
        if (sizes := sizes_of(inner)) is not None:
            sizes.insert(axis % (len(sizes) + 1), turns)
        result.type = inner.type or result.type
        walk.set_sizes(result, sizes)


def _is_true(value: ir.Value | None) -> bool:
    return (array := constant_of(value)) is not None and bool(array.all())


RULES = {"If": _branch, "Loop": _loop, "Scan": _scan}
