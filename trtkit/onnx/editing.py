"""Small operations on onnx-ir graphs that the passes share."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from trtkit.errors import ConversionError, brief
from trtkit.onnx.origins import origins, set_origins
from trtkit.onnx.packing import Parted
from trtkit.tensors import Array, Shape, public_name

OWN_DOMAIN, OWN_VERSION = "trtkit", 1
_SERIAL = "trtkit.last_serial"


def name_of(item: ir.Value | ir.Node) -> str:
    return item.name or ""


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.op_type in op_types and node.domain == ""


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [attr.as_graph() for attr in node.attributes.values() if attr.type == ir.AttributeType.GRAPH]


def with_bodies(graph: ir.Graph) -> list[ir.Graph]:
    """The graph, and each one in it after the one around it."""
    return [graph, *(inner for node in graph for body in subgraphs(node) for inner in with_bodies(body))]


def nested_nodes(node: ir.Node) -> Iterator[ir.Node]:
    """The node, and every node in its bodies."""
    yield node
    for body in subgraphs(node):
        yield from body.all_nodes()


def reads(node: ir.Node) -> list[ir.Value]:
    """The values of its own graph that a node needs, those that its bodies capture included."""
    return [value for value in needs(node) if value.graph is node.graph]


def needs(node: ir.Node) -> list[ir.Value]:
    """As `reads`, and for a node in a body also the values of the graphs around it."""
    if not (bodies := subgraphs(node)):
        return list(dict.fromkeys(value for value in node.inputs if value is not None))
    inside = {graph for body in bodies for graph in with_bodies(body)}
    found = (value for inner in nested_nodes(node) for value in inner.inputs if value is not None)
    return list(dict.fromkeys(value for value in found if value.graph not in inside))


def upstream(
    nodes: Sequence[ir.Node], values: Iterable[ir.Value], is_given: Callable[[ir.Value], bool] = lambda _: False
) -> list[ir.Node]:
    """Those of these sorted nodes that it takes to compute the values."""
    wanted, found = {value for value in values if not is_given(value)}, []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            found.append(node)
            wanted.update(value for value in needs(node) if not is_given(value))
    return found[::-1]


def written(node: ir.Node) -> list[ir.Value]:
    """A node's outputs, less the optional ones that are left out."""
    return [value for value in node.outputs if value.name]


def sole_consumer(value: ir.Value) -> ir.Node | None:
    uses = list(value.uses())
    alone = len(uses) == 1 and not value.is_graph_output() and uses[0].node.graph is value.graph
    return uses[0].node if alone else None


def constant_of(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def axes_of(node: ir.Node) -> list[int] | None:
    """A node's `axes`, be they an attribute or its second operand: empty if it has none, `None` if they vary."""
    if "axes" in node.attributes or not any(node.inputs[1:2]):
        return list(node.attributes.get_ints("axes", ()))
    axes = constant_of(node.inputs[1])
    return None if axes is None else axes.ravel().tolist()


def static_shape(value: ir.Value) -> Shape | None:
    return value.shape.numpy() if value.shape is not None and value.shape.is_static() else None


def fresh_name(graph: ir.Graph | None, stem: str) -> str:
    """A name that the graph does not use. The same edits always give the same names."""
    assert graph is not None
    if _SERIAL not in graph.meta:
        names = [*ir.convenience.create_value_mapping(graph), *map(name_of, graph.all_nodes())]
        suffixes = (name.rpartition("~")[2] for name in names if "~" in name)
        graph.meta[_SERIAL] = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
    graph.meta[_SERIAL] += 1
    return f"{stem.partition('~')[0]}~{graph.meta[_SERIAL]}"


def as_tensor(array: Array, name: str | None) -> ir.TensorProtocol:
    """`ir.tensor` takes many times as long to see that it has numbers, and cannot write objects as text."""
    if array.dtype == object and all(isinstance(item, bytes) for item in array.flat):
        return ir.StringTensor(array, name=name)
    return ir.Tensor(array, name=name) if array.dtype.kind in "biuf" else ir.tensor(array, name=name)


def add_constant(graph: ir.Graph, array: Array, stem: str = "constant") -> ir.Value:
    name = fresh_name(graph, stem)
    value = ir.val(name, const_value=as_tensor(np.asarray(array, order="C"), name))
    assert value.const_value is not None
    value.dtype, value.shape = value.const_value.dtype, ir.Shape(array.shape)
    graph.register_initializer(value)
    return value


def helper_node(
    serves: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], dtype: ir.DataType | None, **attributes: Any
) -> ir.Node:
    """A new node with one output, which stands for the same source nodes as `serves`."""
    name = fresh_name(serves.graph, f"{name_of(serves).partition('~')[0]}/{op_type}")
    node = ir.node(op_type, inputs, attributes, name=name)
    node.outputs[0].name = name
    if dtype is not None:
        node.outputs[0].dtype = dtype
    node.metadata_props.update(serves.metadata_props)
    set_origins(node, origins(serves))
    return node


def insert_before(
    node: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], dtype: ir.DataType | None, **attributes: Any
) -> ir.Value:
    helper = helper_node(node, op_type, inputs, dtype, **attributes)
    node.prepend(helper)
    return helper.outputs[0]


def replace_value(old: ir.Value, new: ir.Value) -> None:
    """Let `new` take the name of `old`, and every use but the one that computes `new`."""
    name = old.name
    old.name = fresh_name(old.graph, f"{name}")
    new.name, new.shape = name, old.shape
    for user, index in list(old.uses()):
        if user is not new.producer():
            user.replace_input_with(index, new)
    if old.is_graph_output():
        assert old.graph is not None
        outputs = old.graph.outputs
        outputs[outputs.index(old)] = new


def convert_output(
    value: ir.Value, op_type: str, dtype: ir.DataType, *operands: ir.Value, **attributes: Any
) -> ir.Value:
    """Pass a node's output through one more op, whose result takes its name and its uses."""
    node = value.producer()
    assert node is not None
    after = helper_node(node, op_type, [value, *operands], dtype, **attributes)
    node.append(after)
    replace_value(value, after.outputs[0])
    return after.outputs[0]


def discard(node: ir.Node) -> None:
    """onnx-ir would go on counting the nodes in its bodies as users of the values that they capture."""
    for inner in nested_nodes(node):
        for index in range(len(inner.inputs)):
            inner.replace_input_with(index, None)
    assert node.graph is not None
    node.graph.remove(node)


def remove_unused(model: ir.Model) -> None:
    discard_unused(model.graph)
    common.RemoveUnusedNodesPass()(model)


def discard_unused(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            discard(node)


def name_ends(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Name the inputs and outputs, giving each output a node of its own.

    An output that shares an input's name gets a `:0`, which users never see.
    """
    graph = model.graph
    seen: set[ir.Value] = set()
    for index, value in enumerate(graph.outputs):
        if value.producer() is None or value in seen:
            copy = ir.node("Identity", [value], name=fresh_name(graph, outputs[index]))
            graph.append(copy)
            graph.outputs[index] = copy.outputs[0]
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
        seen.add(value)
    names = [*inputs, *(f"{name}:0" if name in inputs else name for name in outputs)]
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name
    common.NameFixPass()(model)


def inline_functions(model: ir.Model) -> None:
    """All but trtkit's own."""
    known = model.opset_imports.get(OWN_DOMAIN) == OWN_VERSION  # a later trtkit's are taken as any others
    if model.functions:
        common.InlinePass(criteria=lambda function: not (known and function.domain == OWN_DOMAIN))(model)


@contextlib.contextmanager
def reporting_malformed() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnx-ir wraps whatever it meets in a malformed model
        raise ConversionError(
            f"The ONNX model is malformed: {brief(error.__cause__ or error)} Check it with onnx.checker."
        ) from error


def check_computed(node: ir.Node) -> None:
    for value in node.inputs:
        if value is not None and value.graph is None:
            raise ValueError(f"nothing computes {value.name!r}.")


def editable_copy(model_or_parts: onnx.ModelProto | Parted) -> ir.Model:
    """A copy in the form that passes rely on: sorted, with no functions but trtkit's own, and with unique names."""
    proto, weights = model_or_parts if isinstance(model_or_parts, Parted) else Parted.of(model_or_parts)
    with reporting_malformed():
        # onnx-ir writes a tensor's new name through to the proto that it came from.
        copy = onnx.ModelProto()
        copy.CopyFrom(proto)
        model = Parted(copy, weights).to_ir()
        for step in (inline_functions, common.RemoveInitializersFromInputsPass(), common.TopologicalSortPass()):
            step(model)
        for node in model.graph.all_nodes():
            node.name = node.name or next((public_name(name_of(value)) for value in written(node)), node.op_type)
            check_computed(node)
    model.ir_version = max(model.ir_version, 4)  # before 4, weights had to be inputs too
    inputs, outputs = ([public_name(name_of(v)) for v in ends] for ends in (model.graph.inputs, model.graph.outputs))
    name_ends(model, inputs, outputs)
    return model
