"""Make an old or badly frozen graph one that TensorFlow imports anywhere."""

from __future__ import annotations

from typing import Any

from trtkit.tf.graph import producer
from trtkit.tf.native_segments import use_native_segments
from trtkit.tf.nodes import CARRIERS, become, by_name, clear_placement, data_inputs, drop_controls, origin
from trtkit.tf.runtime import tf
from trtkit.tf.variables import is_update, split_gathers

_ANONYMOUS = ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
_OLD_TABLE_OPS = (
    *_ANONYMOUS,
    *("InitializeTable", "InitializeTableFromTextFile"),
    *(f"LookupTable{action}" for action in ("Find", "Size", "Insert", "Import", "Export")),
)
_TABLE_OPS = {op: f"{op}V2" for op in _OLD_TABLE_OPS} | {f"Anonymous{op}": f"{op}V2" for op in _ANONYMOUS}
_ARITHMETIC = {"AssignAdd": "Add", "AssignSub": "Sub"}
_RESOURCE = tf.resource.as_datatype_enum


def repair(graph_def: Any) -> set[str]:
    """Gives the names of the nodes that update variables, or did before the graph was frozen."""
    clear_placement(graph_def)
    use_native_segments(graph_def)
    split_gathers(graph_def)
    nodes = by_name(graph_def)
    updates = {node.name for node in graph_def.node if is_update(node)}
    for node in graph_def.node:
        if node.op in _TABLE_OPS:
            node.op = _TABLE_OPS[node.op]
        elif node.op == "Print" and node.input:
            become(node, "Identity", node.input[:1], T=node.attr["T"].type)
    for node in graph_def.node:
        wants_variable = node.name in updates or node.op.startswith("Ref") or node.op == "ReadVariableOp"
        if wants_variable or (node.op in CARRIERS and node.attr["T"].type == _RESOURCE):
            _follow_source(node, nodes)
    drop_controls(graph_def, (name for name in updates if not is_update(nodes[name])))
    return updates


def _follow_source(node: Any, nodes: dict[str, Any]) -> None:
    """Freezing turns a variable into a constant, and leaves the nodes that wanted a variable as they were."""
    if not node.input or producer(node.input[0]) not in nodes:
        return
    source = origin(nodes, node.input[0])
    if source.op in _TABLE_OPS.values() and node.op in CARRIERS:
        node.op, node.attr["T"].type = node.op.removeprefix("Ref"), _RESOURCE
    if source.op != "Const":
        return
    dtype = source.attr["dtype"].type
    if node.op in CARRIERS:
        node.op, node.attr["T"].type = node.op.removeprefix("Ref"), dtype
        node.attr.pop("_output_shapes", None)
    elif node.op in _ARITHMETIC:
        become(node, _ARITHMETIC[node.op], node.input[:2], T=dtype)
    elif node.op == "ReadVariableOp" or is_update(node):
        operands = data_inputs(node)
        become(node, "Identity", [operands.pop(node.op == "Assign")], T=dtype)
        node.input.extend(f"^{producer(tensor)}" for tensor in operands)  # or they would pass for results
