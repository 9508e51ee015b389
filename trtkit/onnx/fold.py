"""Replace what no feed can change with constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from trtkit.onnx.editing import add_constant, constant_of, insert_before, is_op, remove_unused, replace_value, written
from trtkit.onnx.propagate import Propagation


def fold_constants(walk: Propagation, input_shapes: Mapping[str, Sequence[int | None]]) -> None:
    model = walk.model
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    walk.run(input_shapes)
    for node in list(model.graph):
        for value in written(node):
            if (array := constant_of(value)) is None:
                continue
            constant = add_constant(model.graph, array, f"{value.name}")
            if value.is_graph_output():  # an output needs a node
                replace_value(value, insert_before(node, "Identity", [constant], value.dtype))
            else:
                value.replace_all_uses_with(constant)
    remove_unused(model)
    _remove_copies(model.graph)


def _remove_copies(graph: ir.Graph) -> None:
    """Drop each Identity, and each Cast that changes nothing, unless an output needs it."""
    for node in list(graph):
        source, copy = node.inputs[0] if node.inputs else None, node.outputs[0]
        if source is None or not (is_op(node, "Identity") or (is_op(node, "Cast") and source.dtype == copy.dtype)):
            continue
        if not copy.is_graph_output():
            source.shape = source.shape if _known_sizes(source) >= _known_sizes(copy) else copy.shape
            copy.replace_all_uses_with(source)
        elif source.producer() is not None and not source.is_graph_output():
            replace_value(copy, source)
        else:
            continue
        graph.remove(node, safe=True)


def _known_sizes(value: ir.Value) -> int:
    return -1 if value.shape is None else sum(isinstance(size, int) for size in value.shape)
