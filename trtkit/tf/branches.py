"""Resolve the conditions whose outcome is known."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from trtkit.errors import ConversionError
from trtkit.tf.functions import become_call, inline_calls
from trtkit.tf.graph import producer, tensor_name
from trtkit.tf.nodes import CARRIERS, become, by_name, data_inputs, keep_only, users_by_node
from trtkit.tf.runtime import tf

_PASSING = {*CARRIERS, "PlaceholderWithDefault", "Squeeze", "StopGradient"}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "AddV2": np.add,
    "Equal": np.equal,
    "Greater": np.greater,
    "Less": np.less,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Mul": np.multiply,
    "NotEqual": np.not_equal,
    "RealDiv": np.divide,
    "Select": np.where,
    "SelectV2": np.where,
    "Sub": np.subtract,
}
_DEEPEST = 200


class Scalars:
    """The values of scalars that are simple arithmetic on constants. `given` overrides nodes; `None` is unknown."""

    def __init__(self, nodes: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        self._nodes, self._known = nodes, dict(given)

    def __call__(self, tensor: str, depth: int = 0) -> Any:
        if (name := producer(tensor)) not in self._known:
            self._known[name] = self._compute(self._nodes[name], depth + 1) if depth < _DEEPEST else None
        return self._known[name]

    def _compute(self, node: Any, depth: int) -> Any:
        if node.op == "Const":
            tensor = node.attr["value"].tensor
            return None if tensor.tensor_shape.dim else tf.make_ndarray(tensor)
        if node.op in _PASSING:
            return self(node.input[0], depth)
        if node.op not in _OPERATIONS and node.op != "Cast":
            return None
        operands = [self(tensor, depth) for tensor in data_inputs(node)]
        if any(operand is None for operand in operands):
            return None
        if node.op == "Cast":
            return np.asarray(operands[0]).astype(tf.as_dtype(node.attr["DstT"].type).as_numpy_dtype)
        with np.errstate(all="ignore"):
            return _OPERATIONS[node.op](*operands)


def resolve_branches(graph_def: Any, outputs: Collection[str], fed: Collection[str]) -> None:
    """Remove the branches that never run. `fed` names the nodes whose values come from outside."""
    while True:
        nodes = by_name(graph_def)
        scalars = Scalars(nodes, dict.fromkeys(fed))
        taken: dict[str, int] = {}
        called = False
        for node in graph_def.node:
            if node.op == "Switch" and (value := scalars(node.input[1])) is not None:
                taken[node.name] = int(bool(value))
            elif node.op == "Select" and (value := scalars(node.input[0])) is not None:
                become(node, "Identity", [node.input[1 if value else 2]], T=node.attr["T"].type)
            elif node.op in ("If", "StatelessIf") and (value := scalars(node.input[0])) is not None:
                branch = node.attr["then_branch" if value else "else_branch"].func.name
                types = node.attr["Tin"].list.type, node.attr["Tout"].list.type
                become_call(node, branch, data_inputs(node)[1:], *types)
                called = True
        if not taken and not called:
            return
        _resolve_switches(graph_def, nodes, taken)
        if called:
            alive = by_name(graph_def)
            inline_calls(graph_def, [name for name in (*outputs, *fed) if producer(name) in alive])


def _resolve_switches(graph_def: Any, nodes: Mapping[str, Any], taken: Mapping[str, int]) -> None:
    """As when TensorFlow runs them, a node is dead if any input is, and a `Merge` if all are."""
    untaken = {f"{name}:{1 - port}" for name, port in taken.items()}
    dead: set[str] = set()

    def is_dead(tensor: str) -> bool:
        return producer(tensor) in dead or tensor_name(tensor) in untaken

    users = users_by_node(graph_def)
    pending = [user for name in taken for user in users[name]]
    while pending:
        if (node := nodes[pending.pop()]).name in dead:
            continue
        entries = (tensor for tensor in data_inputs(node) if nodes[producer(tensor)].op != "NextIteration")
        if all(map(is_dead, entries)) if node.op == "Merge" else any(map(is_dead, node.input)):
            dead.add(node.name)
            pending += users[node.name]

    read = {tensor for node in graph_def.node for tensor in node.input}
    for node in graph_def.node:
        if node.name in dead:
            continue
        if node.op == "Merge" and any(map(is_dead, node.input)):
            sources = data_inputs(node)
            if f"{node.name}:1" in read:  # which input arrived
                raise ConversionError(f"The graph reads the index of {node.name!r}. Name its condition in inputs=.")
            node.input[:] = [tensor for tensor in node.input if not is_dead(tensor)]
            node.attr["N"].i = len(sources) - sum(map(is_dead, sources))
        node.input[:] = [producer(name) if name[0] != "^" and producer(name) in taken else name for name in node.input]
        if node.name in taken or (node.op == "Merge" and len(data_inputs(node)) == 1):
            become(node, "Identity", node.input[:1], T=node.attr["T"].type)
    keep_only(graph_def, nodes.keys() - dead)
