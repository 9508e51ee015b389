"""Work out which TensorFlow nodes each ONNX node stands for."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

import onnx_ir as ir

from trtkit.onnx.editing import is_op, name_of
from trtkit.onnx.origins import Origin, set_origins
from trtkit.tf.graph import TfGraph, producer
from trtkit.tf.nodes import data_inputs, reach

NO_WORK = {"Identity", "IdentityN", "NoOp", "Placeholder"}
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_FUSED_INTO_PRODUCTS = {"BiasAdd", "Add", "AddV2", "Mul"}
# tf2onnx names a helper after the node that it serves, with a counter.
_HELPER_SUFFIX = re.compile(r"(_[A-Za-z]+)?__\d+$")


def record_origins(
    model: ir.Model, graph: TfGraph, simplified: Any, stands_for: Mapping[str, list[Origin]], elsewhere: Collection[str]
) -> None:
    """An ONNX node that kept a TensorFlow name stands for that node and for those fused into it.

    Any other stands for the node that it is named after, or else shares the next node's, taking its own op from them.
    `stands_for` leads from the nodes that trtkit added to `simplified` back to the user's.
    The nodes `elsewhere` stay on TensorFlow.
    """
    in_functions = (node for function in simplified.library.function for node in function.node_def)
    tf_nodes = {node.name: node for node in (*in_functions, *simplified.node, *graph.graph_def.node)}
    kept_names = {node: [name_of(node), *map(producer, map(name_of, node.outputs))] for node in model.graph.all_nodes()}
    claimed = {name for names in kept_names.values() for name in names}.union(elsewhere)
    merged_away = dict(origin for found in stands_for.values() for origin in found)
    ops = merged_away | {name: node.op for name, node in tf_nodes.items()}
    live = _computed_from_inputs(tf_nodes, graph) - merged_away.keys()

    def counterpart(node: ir.Node, names: list[str], start: int = 0) -> int | None:
        """Where in `names` the op lies that `node` is a translation of."""
        op = node.op_type.replace("Gemm", "MatMul").replace("ConvTranspose", "Conv")
        return next((index for index in range(start, len(names)) if op in tf_nodes[names[index]].op), None)

    members: dict[ir.Node, list[str]] = {}  # from the node's end of the graph back; helpers share a list
    owners: dict[ir.Node, ir.Node] = {}
    for node in reversed(kept_names):
        names = (*kept_names[node], name_of(node).rpartition("__")[0], _HELPER_SUFFIX.sub("", name_of(node)))
        regions = (_fused_into(name, tf_nodes, claimed, live) for name in names if name in tf_nodes)
        members[node], owners[node] = next(filter(None, regions), []), node
        if members[node] or not (successors := [n for n in node.successors() if n in members]):
            continue
        owner = owners[successors[0]]
        shared, first = members[owner], (counterpart(owner, members[owner]) or 0) + 1
        if (cut := counterpart(node, shared, first)) is None:
            members[node], owners[node] = shared, owner
            continue
        while is_op(node, *_PRODUCTS) and cut > first and tf_nodes[shared[cut - 1]].op in _FUSED_INTO_PRODUCTS:
            cut -= 1
        members[node] = shared[cut:]
        del shared[cut:]

    for node in kept_names:
        if not members[node] and (predecessors := node.predecessors()):  # a helper at the very end
            members[node], owners[node] = members[predecessors[0]], owners[predecessors[0]]
        region = members[node]
        chief = counterpart(owners[node], region) or 0
        found = [name for new in region[chief:] + region[:chief] for name, _ in stands_for.get(new, [Origin(new, "")])]
        layers = [Origin(*layer) for name in found for layer in graph.layers.get(name, ())]
        if found:
            set_origins(node, [*(Origin(name, ops[name]) for name in found), *layers])


def _fused_into(name: str, tf_nodes: Mapping[str, Any], claimed: set[str], live: set[str]) -> list[str]:
    members = {name: None}
    pending = [name]
    while pending:
        for tensor in tf_nodes[pending.pop()].input:
            before = producer(tensor)
            if tensor[0] != "^" and before in live and before not in claimed and before not in members:
                members[before] = None
                pending.append(before)
    return [member for member in members if tf_nodes[member].op not in NO_WORK]


def _computed_from_inputs(tf_nodes: Mapping[str, Any], graph: TfGraph) -> set[str]:
    consumers: dict[str, list[str]] = {}
    for node in tf_nodes.values():
        for tensor in data_inputs(node):
            consumers.setdefault(producer(tensor), []).append(node.name)
    return reach(map(producer, graph.input_tensors.values()), lambda name: consumers.get(name, ()))
