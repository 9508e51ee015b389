"""Split a graph into alternating runs for TensorRT and for ONNX Runtime. It knows nothing of either."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtkit.onnx.editing import name_of, nested_nodes, reads, written


@dataclass(frozen=True)
class Part:
    in_engine: bool
    nodes: tuple[ir.Node, ...]
    inputs: tuple[ir.Value, ...]
    outputs: tuple[ir.Value, ...]

    @property
    def names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Those of its inputs, and of its outputs."""
        return tuple(map(name_of, self.inputs)), tuple(map(name_of, self.outputs))


def make_part(nodes: Sequence[ir.Node], *, in_engine: bool) -> Part:
    made = {value: None for node in nodes for value in written(node)}
    needed = dict.fromkeys(value for node in nodes for value in reads(node) if value not in made)
    inside = {inner for node in nodes for inner in nested_nodes(node)}
    return Part(
        in_engine,
        tuple(nodes),
        tuple(value for value in needed if not value.is_initializer()),
        tuple(v for v in made if v.is_graph_output() or any(user not in inside for user in v.consumers())),
    )


def partition(graph: ir.Graph, outside: Collection[ir.Node]) -> list[Part]:
    """Parts in running order, as few as the nodes in `outside` allow."""
    choices = [_stages(graph, outside, engine_first=first) for first in (True, False)]
    stages = min(choices, key=lambda stages: (sum(nodes[0] not in outside for nodes in stages), len(stages)))
    return [make_part(nodes, in_engine=nodes[0] not in outside) for nodes in stages]


def _stages(graph: ir.Graph, outside: Collection[ir.Node], *, engine_first: bool) -> list[list[ir.Node]]:
    """Even stages run on one backend and odd ones on the other. Data only moves forward, so no cycle forms."""
    stage: dict[ir.Node, int] = {}
    users: dict[ir.Node, list[ir.Node]] = {node: [] for node in graph}
    constant: set[ir.Node] = set()
    for node in graph:
        sources = [source for value in reads(node) if (source := value.producer()) is not None]
        earliest = max((stage[source] for source in sources), default=0)
        stage[node] = earliest + (earliest + ((node in outside) == engine_first)) % 2
        for source in sources:
            users[source].append(node)
        if constant.issuperset(sources) and not any(value.is_graph_input() for value in reads(node)):
            constant.add(node)
    # Weights that are computed, such as quantised ones, go to their first user instead of being sent there.
    for node in reversed(graph):
        if node in constant and users[node]:
            latest = min(stage[user] for user in users[node])
            stage[node] = latest - (latest - stage[node]) % 2

    stages: dict[int, list[ir.Node]] = {}
    for node in graph:
        stages.setdefault(stage[node], []).append(node)
    merged: list[list[ir.Node]] = []
    for _, nodes in sorted(stages.items()):
        if merged and (merged[-1][0] in outside) == (nodes[0] in outside):
            merged[-1] += nodes
        else:
            merged.append(nodes)
    return merged


def extract(model: ir.Model, part: Part) -> ir.Model:
    """A part as a model of its own, which shares the weights."""
    weights = dict.fromkeys(value for node in part.nodes for value in reads(node) if value.is_initializer())
    view = ir.GraphView(
        part.inputs,
        part.outputs,
        nodes=part.nodes,
        initializers=list(weights),
        opset_imports=dict(model.opset_imports),
        name="segment",
    )
    called = {inner.op_identifier() for node in part.nodes for inner in nested_nodes(node)}
    functions = [function.clone() for name, function in model.functions.items() if name in called]
    return ir.Model(view.clone(), ir_version=model.ir_version, producer_name="trtkit", functions=functions)
