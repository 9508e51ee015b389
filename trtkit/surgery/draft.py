"""A model to work on, which borrows its source's weights and never writes to them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from trtkit.errors import ConversionError, OptionError, suggestion
from trtkit.onnx import external
from trtkit.onnx.editing import check_computed, discard_unused, name_of, reporting_malformed, with_bodies, written
from trtkit.onnx.packing import Parted
from trtkit.tensors import public_name


class _Borrowed(ir.TensorProtoTensor):
    """onnx-ir would write a new name through to the protobuf."""

    @property
    def name(self) -> str:
        return self.raw.name

    @name.setter
    def name(self, name: str | None) -> None:
        if name != self.name:
            (copy := onnx.TensorProto()).CopyFrom(self.raw)
            copy.name = name or ""
            super().__init__(copy)


class Draft:
    """`model` is sorted, and has the source's names, functions and notes."""

    def __init__(self, source: onnx.ModelProto) -> None:
        if source.graph.sparse_initializer:
            raise ConversionError("The ONNX model has sparse initializers, which cannot be edited. Store them dense.")
        parted = Parted(source, external.mapped_weights(source))
        with reporting_malformed():
            self.model = parted.to_ir()
            self.change_tensors(lambda t: _Borrowed(t.raw) if isinstance(t, ir.TensorProtoTensor) else t)
            sort(self.model)
        weights = self.model.graph.initializers
        self._in_files = {weights[t.name].const_value: t for t in source.graph.initializer if external.is_external(t)}

    def change_tensors(self, change: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
        """Each initializer, and each tensor that is an attribute."""
        for graph in all_graphs(self.model):
            for value in graph.initializers.values():
                value.const_value = None if value.const_value is None else change(value.const_value)
            for node in graph:
                for name, attribute in list(node.attributes.items()):
                    if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                        node.attributes[name] = ir.AttrTensor(name, change(attribute.value))

    def finished(self) -> onnx.ModelProto:
        """If the weights are too much for a protobuf, those that came from files and are unchanged stay there."""
        model, weights = self.model, list(self.model.graph.initializers.values())
        if not all(value.is_graph_input() for value in weights):
            model.ir_version = max(model.ir_version, 4)  # before 4, weights had to be inputs too
        if self._in_files and sum(v.const_value.nbytes for v in weights if v.const_value) > external.MOST_INLINE:
            for value in weights:
                if value.const_value in self._in_files:
                    value.const_value = _Borrowed(self._in_files[value.const_value])
        with reporting_malformed():
            return ir.to_proto(model)


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        yield from with_bodies(graph)


def own_values(graph: ir.Graph) -> list[ir.Value]:
    results = (value for node in graph for value in written(node))
    return list(dict.fromkeys([*graph.inputs, *graph.initializers.values(), *results]))


def sort(model: ir.Model) -> None:
    """Raises `ValueError` for a cycle, or for a value that nothing computes."""
    seen: set[ir.Node | None] = {None}
    in_order = True
    for node in model.graph.all_nodes():
        check_computed(node)
        in_order = in_order and all(value is None or value.producer() in seen for value in node.inputs)
        seen.add(node)
    for value in model.graph.outputs:
        if value.producer() not in seen or not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise ValueError(f"nothing computes the output {value.name!r}.")
    if not in_order:
        model.graph.sort()


def clean(model: ir.Model) -> None:
    """Drop the nodes, weights and functions that no output needs."""
    for graph in reversed(graphs := with_bodies(model.graph)):
        discard_unused(graph)
    for graph in graphs:
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_output() or (value.is_graph_input() and graph is not model.graph)):
                if value.is_graph_input():
                    graph.inputs.remove(value)
                del graph.initializers[name]
    if model.functions:
        common.RemoveUnusedFunctionsPass()(model)  # type: ignore[no-untyped-call]


def find(model: ir.Model, names: Sequence[str], what: str) -> list[ir.Value]:
    """The main graph's values of these public names. An output goes before an input of its name."""
    graph = model.graph
    values = sorted(own_values(graph), key=lambda value: name_of(value) == public_name(name_of(value)))
    ends = (*graph.outputs, *graph.inputs) if what == "inputs" else (*graph.inputs, *graph.outputs)
    known = {public_name(name_of(value)): value for value in (*values, *ends)}
    for name in names:
        if name in known:
            continue
        problem = f"{what} names {name!r}, which"
        if any(name == public_name(name_of(v)) for inner in all_graphs(model) for v in own_values(inner)):
            raise OptionError(f"{problem} lies in a loop, a branch or a function. Name a tensor of the main graph.")
        if node := next((node for node in graph if node.name == name), None):
            results = " or ".join(repr(public_name(name_of(value))) for value in written(node))
            raise OptionError(f"{problem} is a node, not a tensor. Did you mean {results}?")
        raise OptionError(f"{problem} is not a tensor of the model. {suggestion(name, known)}")
    return [known[name] for name in names]
