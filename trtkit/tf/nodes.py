"""Small walks and edits on a `GraphDef` that need no import of it, so that they also suit a broken one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trtkit.tf.graph import producer
from trtkit.tf.runtime import tf

CARRIERS = {"Identity", "Switch", "Enter", "RefIdentity", "RefSwitch", "RefEnter"}  # they pass their first input on


def by_name(graph_def: Any) -> dict[str, Any]:
    return {node.name: node for node in graph_def.node}


def all_nodes(graph_def: Any) -> Iterator[Any]:
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def data_inputs(node: Any) -> list[str]:
    return [tensor for tensor in node.input if not tensor.startswith("^")]


def reach(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(starts)
    pending = list(found)
    while pending:
        for name in neighbours(pending.pop()):
            if name not in found:
                found.add(name)
                pending.append(name)
    return found


def data_ancestors(nodes: Mapping[str, Any], tensors: Iterable[str]) -> set[str]:
    """The nodes whose values reach `tensors`, unlike those that merely run first."""
    return reach(map(producer, tensors), lambda name: map(producer, data_inputs(nodes[name])))


def users_by_node(graph_def: Any) -> dict[str, list[str]]:
    users: dict[str, list[str]] = {node.name: [] for node in graph_def.node}
    for node in graph_def.node:
        for tensor in node.input:
            users.setdefault(producer(tensor), []).append(node.name)
    return users


def origin(nodes: Mapping[str, Any], tensor: str) -> Any:
    """The node that makes a tensor, behind those that only pass it on."""
    node = nodes[producer(tensor)]
    for _ in nodes:  # a damaged graph may hold a cycle
        if node.op not in CARRIERS or not node.input or producer(node.input[0]) not in nodes:
            break
        node = nodes[producer(node.input[0])]
    return node


def keep_only(graph_def: Any, names: Collection[str]) -> None:
    if len(names) < len(graph_def.node):
        graph_def.node.sort(key=lambda node: node.name not in names)
        del graph_def.node[len(names) :]


def clear_placement(graph_def: Any) -> None:
    for node in all_nodes(graph_def):
        node.ClearField("device")
        node.attr.pop("_class", None)  # colocation may name nodes that are gone


def drop_controls(graph_def: Any, names: Iterable[str]) -> None:
    """Let nothing wait for these nodes."""
    controls = {f"^{name}" for name in names}
    for node in graph_def.node if controls else ():
        if not controls.isdisjoint(node.input):
            node.input[:] = [tensor for tensor in node.input if tensor not in controls]


def become(node: Any, op: str, inputs: Sequence[str], **types: int) -> None:
    """Make a node another op. Its control inputs stay, since they hold it in its TF1 branch or loop."""
    node.input[:] = [*inputs, *(tensor for tensor in node.input if tensor.startswith("^"))]
    node.op = op
    node.ClearField("attr")
    node.ClearField("experimental_type")
    for name, dtype in types.items():
        node.attr[name].type = dtype


def become_constant(node: Any, value: Any, dtype: Any) -> None:
    dtype = tf.as_dtype(dtype)
    become(node, "Const", [], dtype=dtype.as_datatype_enum)
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(np.asarray(value, dtype.as_numpy_dtype), dtype))


def state_shape(node: Any, shape: Any) -> None:
    """Give a node's only output a `tf.TensorShape`, which an import then goes by."""
    node.attr["_output_shapes"].list.ClearField("shape")
    node.attr["_output_shapes"].list.shape.append(shape.as_proto())


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def rename_nodes(graph_def: Any, names: Mapping[str, str]) -> None:
    for node in graph_def.node if names else ():
        node.name = names.get(node.name, node.name)
        node.input[:] = [renamed(tensor, names) for tensor in node.input]


def renamed(tensor: str, names: Mapping[str, str]) -> str:
    name = producer(tensor)
    return tensor.replace(name, names[name], 1) if name in names else tensor
