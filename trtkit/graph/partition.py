"""Split a graph into runs for TensorRT, ONNX Runtime and TensorFlow."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtkit.dag import runs
from trtkit.onnx.editing import name_of, nested_nodes, reads, written
from trtkit.onnx.opaque import is_tensorflow


@dataclass(frozen=True)
class Part:
    in_engine: bool
    nodes: tuple[ir.Node, ...]
    inputs: tuple[ir.Value, ...]
    outputs: tuple[ir.Value, ...]

    @property
    def backend(self) -> str:
        return "tensorrt" if self.in_engine else "tensorflow" if is_tensorflow(self.nodes[0]) else "onnxruntime"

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
    """Parts in running order: as few engines as the nodes in `outside` allow, and between them as few others."""
    sources: dict[ir.Node, list[ir.Node]] = {}
    constant: set[ir.Node] = set()
    for node in graph:
        values = reads(node)
        sources[node] = [source for value in values if (source := value.producer()) is not None]
        if constant.issuperset(sources[node]) and not any(value.is_graph_input() for value in values):
            constant.add(node)
    parts = []
    for run in runs(sources, outside, constant):
        if run[0] not in outside:
            parts.append(make_part(run, in_engine=True))
            continue
        members = set(run)
        inner = {node: [source for source in sources[node] if source in members] for node in run}
        parts += [make_part(nodes, in_engine=False) for nodes in runs(inner, set(filter(is_tensorflow, run)))]
    return parts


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
