"""Fold constants in every graph of a model, under the names that the tensors had."""

from __future__ import annotations

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from trtkit.folding.fold import remove_copies, replace_with_constant
from trtkit.onnx.editing import (
    constant_of,
    discard,
    inline_functions,
    is_op,
    replace_value,
    subgraphs,
    with_bodies,
    written,
)
from trtkit.onnx.inline import copy_body
from trtkit.surgery.batch import Batch
from trtkit.surgery.constants import is_known
from trtkit.surgery.draft import Draft, clean, own_values
from trtkit.surgery.inference import Inference


def fold_model(source: onnx.ModelProto, most_growth: int) -> onnx.ModelProto:
    if (batch := Batch(source, most_growth)).is_complete:
        return batch.folded()
    model = (draft := Draft(source)).model
    known = {v: batch.results[v.name] for node in model.graph for v in node.outputs if v.name in batch.results}
    for value, tensor in known.items():
        value.const_value = ir.serde.deserialize_tensor(tensor)
    for value in known:
        _store(value)
    _fold(model, most_growth)
    return draft.finished()


def _fold(model: ir.Model, most_growth: int) -> None:
    inline_functions(model)
    model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    clean(model)
    graphs = with_bodies(model.graph)
    stated = {value: (value.type, value.shape) for graph in graphs for value in own_values(graph)}
    ends = {graph: [stated.get(value) for value in graph.outputs] for graph in graphs}
    walk = Inference(model, most_growth=most_growth)
    walk.run_for_constants()
    _replace_known(walk, list(model.graph))
    clean(model)
    for graph in (left := with_bodies(model.graph)):
        remove_copies(graph)
    for graph in left:  # the walk's symbols mean nothing outside it
        stated |= {value: end for value, end in zip(graph.outputs, ends.get(graph, ()), strict=False) if end}
        for value in own_values(graph):
            kept = value.type if value.is_graph_input() or value.is_graph_output() else None
            value.type, value.shape = stated.get(value, (kept, None))
    if len(graphs) > 1:
        common.NameFixPass()(model)


def _replace_known(walk: Inference, nodes: list[ir.Node]) -> None:
    for node in nodes:
        if is_known(node):
            for value in written(node):
                _store(value)
        elif is_op(node, "If") and (condition := constant_of(node.inputs[0])) is not None:
            branch = copy_body(node, "then_branch" if condition.item() else "else_branch", [])
            for old, new in zip(node.outputs, branch.annotated(walk.annotate), strict=True):
                replace_value(old, new)
            discard(node)
            _replace_known(walk, [*branch.nodes, *branch.ends])
        else:
            for body in subgraphs(node):
                _replace_known(walk, list(body))


def _store(value: ir.Value) -> None:
    node, name, is_output = value.producer(), value.name, value.is_graph_output()
    lasting = not all(map(is_known, value.consumers()))
    if node and (is_output or lasting) and (array := constant_of(value)) is not None:
        constant = replace_with_constant(node, value, array)
        constant.name = constant.name if is_output else name
