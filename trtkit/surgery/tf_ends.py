"""Change a TensorFlow graph's ends before its export, which merges tensors away and moves the axes of others."""

from __future__ import annotations

import dataclasses
import graphlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trtkit.errors import ConversionError, OptionError, brief
from trtkit.surgery.ends import check_nothing_missing
from trtkit.surgery.shapes import check_rank, refusal
from trtkit.surgery.sizes import Size
from trtkit.tensors import check_input_names, public_name
from trtkit.tf.graph import TfGraph, producer
from trtkit.tf.prune import ancestors, find_tensor, make_tf_graph
from trtkit.tf.runtime import import_structure, tf


def with_input_shapes(source: TfGraph, shapes: Mapping[str, Sequence[Size]]) -> TfGraph:
    check_input_names(shapes, source.inputs, "shapes")
    (graph_def := tf.compat.v1.GraphDef()).CopyFrom(source.graph_def)
    nodes = {node.name: node for node in graph_def.node}
    for node in graph_def.node:
        node.attr.pop("_output_shapes", None)
    for name, sizes in shapes.items():
        check_rank(name, source.inputs[name].shape, sizes)
        shape = tf.TensorShape([size if isinstance(size, int) else None for size in sizes])
        nodes[producer(source.input_tensors[name])].attr["shape"].shape.CopyFrom(shape.as_proto())
    try:
        graph = import_structure(graph_def)
    except ConversionError as error:
        raise refusal(shapes, brief(error.__cause__ or error)) from error
    return _remade(dataclasses.replace(source, graph_def=graph_def), source.input_tensors, source.output_tensors, graph)


def with_outputs(source: TfGraph, names: Sequence[str] | None, *, replace: bool) -> TfGraph:
    """`None` stands for every tensor that depends on an input and can be fetched."""
    graph = import_structure(source.graph_def)
    marked = _every_tensor(source, graph) if names is None else _find(source, graph, names, "MarkOutputs")
    return _remade(source, source.input_tensors, marked if replace else {**source.output_tensors, **marked}, graph)


def between(source: TfGraph, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> TfGraph:
    graph = import_structure(source.graph_def)
    fed = _find(source, graph, inputs or (), "inputs")
    fetched = source.output_tensors if outputs is None else _find(source, graph, outputs, "outputs")
    used = ancestors({node.name: node for node in source.graph_def.node}, fetched.values(), stop=set(fed.values()))
    needed = {name: tensor for name, tensor in source.input_tensors.items() if producer(tensor) in used}
    if inputs is not None:
        check_nothing_missing(list(needed))
    return _remade(source, fed | needed, fetched, graph)


def _remade(source: TfGraph, inputs: Mapping[str, str], outputs: Mapping[str, str], graph: Any) -> TfGraph:
    return dataclasses.replace(make_tf_graph(source.graph_def, inputs, outputs, graph), layers=source.layers)


def _find(source: TfGraph, graph: Any, names: Sequence[str], what: str) -> dict[str, str]:
    sides = [source.input_tensors, source.output_tensors][:: -1 if what == "inputs" else 1]
    known = {**_layer_results(source, graph), **sides[0], **sides[1]}
    nested = {op for op, _, is_nested in in_order(graph) if is_nested}
    found = {}
    for name in names:
        if (tensor := find_tensor(graph, known.get(name, name), what)).op in nested:
            raise OptionError(f"{what} names {name!r}, which lies in a loop or a branch. Name a tensor outside it.")
        found[name] = tensor.name
    return found


def _layer_results(source: TfGraph, graph: Any) -> dict[str, str]:
    """For each Keras layer that hands on just one tensor."""
    around = {node: {name for name, _ in layers} for node, layers in source.layers.items()}
    leaving: dict[str, set[str]] = {}
    for op in graph.get_operations():
        for tensor in op.inputs:
            for layer in around.get(tensor.op.name, set()) - around.get(op.name, set()):
                leaving.setdefault(layer, set()).add(tensor.name)
    nodes = {node.name for node in source.graph_def.node}
    return {layer: tensors.pop() for layer, tensors in leaving.items() if len(tensors) == 1 and layer not in nodes}


def _every_tensor(source: TfGraph, graph: Any) -> dict[str, str]:
    varying, found = set(source.input_tensors.values()), dict[str, str]()
    for op, operands, is_nested in in_order(graph):
        if any(tensor.name in varying for tensor in operands):
            varying.update(tensor.name for tensor in op.outputs)
            fetchable = (t for t in op.outputs if t.consumers() and t.dtype.is_numpy_compatible and not is_nested)
            found |= {public_name(tensor.name): tensor.name for tensor in fetchable}
    return {name: tensor for name, tensor in found.items() if name not in source.inputs} | dict(source.output_tensors)


def in_order(graph: Any) -> Iterator[tuple[Any, list[Any], bool]]:
    """Each op, the tensors that it is made from, and whether it lies in one of TF1's loops or branches."""
    nesting: dict[str, int] = {}
    operands = {op: _operands(op) for op in graph.get_operations()}
    before = {op: [*(tensor.op for tensor in tensors), *op.control_inputs] for op, tensors in operands.items()}
    for op in graphlib.TopologicalSorter(before).static_order():
        outer = max((nesting.get(o.name, 0) for o in (*(t.op for t in op.inputs), *op.control_inputs)), default=0)
        nesting[op.name] = outer + _nesting_step(op)
        yield op, operands[op], nesting[op.name] > 0


def _operands(op: Any) -> list[Any]:
    """With TF1's loops cut open: what a turn hands on leads to the loop's exit, not back to its start."""
    if op.type == "Exit":
        merge = op.inputs[0].op.inputs[0].op
        return [*op.inputs, *merge.inputs]
    return [tensor for tensor in op.inputs if tensor.op.type != "NextIteration"]


def _nesting_step(op: Any) -> int:
    """Into or out of one of TF1's loops or branches, whose tensors cannot be fetched."""
    if any(tensor.op.type in ("NextIteration", "LoopCond") for tensor in op.inputs):
        return 0
    return {"Enter": 1, "Switch": 1, "Exit": -1, "Merge": -1}.get(op.type, 0)
