"""Give a model other inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from trtkit.errors import ConversionError, OptionError, listing
from trtkit.onnx.editing import fresh_name, is_op, name_of, with_bodies, written
from trtkit.surgery.draft import clean, find, own_values
from trtkit.surgery.shapes import Findings
from trtkit.tensors import public_name


def mark_outputs(model: ir.Model, names: Sequence[str] | None, *, replace: bool) -> None:
    """`None` stands for the result of every node."""
    graph = model.graph
    if names is None:
        values = [value for node in graph if not is_op(node, "Constant") for value in written(node)]
    else:
        values = find(model, names, "MarkOutputs")
    _prepare(model, values)
    graph.outputs[:] = dict.fromkeys(values if replace else [*graph.outputs, *values])
    if replace:
        clean(model)


def extract(model: ir.Model, input_names: Sequence[str] | None, output_names: Sequence[str] | None) -> None:
    graph = model.graph
    inputs = find(model, input_names or (), "inputs")
    outputs = list(graph.outputs) if output_names is None else find(model, output_names, "outputs")
    _prepare(model, [*inputs, *outputs])
    if untyped := [name_of(value) for value in inputs if value.type is None]:
        raise ConversionError(f"The type of {listing(untyped)} is unknown. Set it with EditGraph, or cut elsewhere.")
    fed = {value: _cut_at(graph, value) for value in inputs}
    graph.outputs[:] = [fed.get(value, value) for value in outputs]
    clean(model)
    needed = [value for value in graph.inputs if (value.uses() or value.is_graph_output()) and value not in fed]
    if input_names is not None:
        check_nothing_missing([public_name(name_of(value)) for value in needed if not value.is_initializer()])
    graph.inputs[:] = [*fed.values(), *needed]


def check_nothing_missing(names: Sequence[str]) -> None:
    if names:
        raise OptionError(f"The outputs also depend on {listing(names)}. Add that to inputs=, or name other outputs.")


def _cut_at(graph: ir.Graph, value: ir.Value) -> ir.Value:
    if value.is_initializer():
        del graph.initializers[name_of(value)]
        value.const_value = None
    if value.producer() is None:
        return value
    fed = ir.Value(name=value.name, type=value.type, shape=value.shape)
    value.name = fresh_name(graph, name_of(value))  # its node may stay for another result
    value.replace_all_uses_with(fed, replace_graph_outputs=True)
    return fed


def _prepare(model: ir.Model, values: Sequence[ir.Value]) -> None:
    """Give inner values the type and the shape that an end needs, and a name in the style of the model's ends."""
    graph = model.graph
    if not (inner := [v for v in values if v.producer() is not None and not v.is_graph_output()]):
        return
    findings, taken = Findings(model, inner), {v.name for g in with_bodies(graph) for v in own_values(g)}
    suffixed = any(name_of(value).endswith(":0") for value in graph.inputs)
    for value in dict.fromkeys(inner):
        findings.write(value)
        if not suffixed and public_name(name_of(value)) not in taken:
            value.name = public_name(name_of(value))
