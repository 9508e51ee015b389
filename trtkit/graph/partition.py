"""Split a graph into runs for TensorRT, ONNX Runtime and TensorFlow."""

from __future__ import annotations

import itertools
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
        parts += _on_cpu(run) if run[0] in outside else [make_part(run, in_engine=True)]
    return parts


def without_engines(parts: Sequence[Part], outside: Collection[ir.Node]) -> list[Part]:
    """The engines that now lie `outside` join their neighbours, and the others stay as they are."""
    merged: list[Part] = []
    for leaves, group in itertools.groupby(parts, lambda part: part.nodes[0] in outside):
        alike = list(group)
        merged += _on_cpu([node for part in alike for node in part.nodes]) if leaves else alike
    return merged


def _on_cpu(run: Sequence[ir.Node]) -> list[Part]:
    members = set(run)
    sources = {
        node: [source for value in reads(node) if (source := value.producer()) is not None and source in members]
        for node in run
    }
    return [make_part(nodes, in_engine=False) for nodes in runs(sources, set(filter(is_tensorflow, run)))]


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
