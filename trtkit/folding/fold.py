"""Replace what no feed can change with constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from trtkit.folding.propagate import Propagation
from trtkit.onnx.editing import add_constant, constant_of, insert_before, is_op, remove_unused, replace_value, written
from trtkit.tensors import Array


def fold_constants(walk: Propagation, input_shapes: Mapping[str, Sequence[int | None]]) -> None:
    model = walk.model
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    walk.run(input_shapes)
    for node in list(model.graph):
        for value in written(node):
            if (array := constant_of(value)) is not None:
                replace_with_constant(node, value, array)
    remove_unused(model)
    remove_copies(model.graph)


def replace_with_constant(node: ir.Node, value: ir.Value, array: Array) -> ir.Value:
    assert node.graph is not None
    constant = add_constant(node.graph, array, f"{value.name}")
    if value.is_graph_output():  # an output needs a node
        replace_value(value, insert_before(node, "Identity", [constant], value.dtype))
    else:
        value.replace_all_uses_with(constant)
    return constant


def remove_copies(graph: ir.Graph) -> None:
    """Drop each Identity, and each Cast that changes nothing, unless an output needs it."""
    for node in list(graph):
        source, copy = node.inputs[0] if node.inputs else None, node.outputs[0]
        if source is None or not (is_op(node, "Identity") or (is_op(node, "Cast") and _same_type(source, copy))):
            continue
        if not copy.is_graph_output():
            source.shape = source.shape if _known_sizes(source) >= _known_sizes(copy) else copy.shape
            copy.replace_all_uses_with(source)
        elif source.producer() is not None and source.graph is graph and not source.is_graph_output():
            replace_value(copy, source)
        else:
            continue
        graph.remove(node, safe=True)


def _same_type(source: ir.Value, copy: ir.Value) -> bool:
    return source.dtype is not None and source.dtype == copy.dtype


def _known_sizes(value: ir.Value) -> int:
    return -1 if value.shape is None else sum(isinstance(size, int) for size in value.shape)
