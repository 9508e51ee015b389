"""Cut a `GraphDef` down to what its inputs and outputs need, and make a `TfGraph` of it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from trtkit.errors import ConversionError, OptionError, listing, suggestion
from trtkit.tensors import TensorSpec, public_name
from trtkit.tf.graph import TfGraph, producer, tensor_name
from trtkit.tf.nodes import by_name
from trtkit.tf.runtime import import_structure, tf
from trtkit.tf.tables import find_initializers

PLACEHOLDERS = {"Placeholder", "PlaceholderV2"}
FEEDABLE = {*PLACEHOLDERS, "PlaceholderWithDefault"}
VARIABLES = {"Variable", "VariableV2", "VarHandleOp"}


def ancestors(nodes: Mapping[str, Any], tensors: Iterable[str], stop: Collection[str] = ()) -> set[str]:
    """The nodes that `tensors` are computed from, not looking behind the tensors in `stop`."""
    found: set[str] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        if (name := producer(tensor)) not in found and tensor_name(tensor) not in stop:
            if name not in nodes:
                raise ConversionError(
                    f"The graph refers to a node {name!r} that it does not hold. "
                    "The file may be truncated; export it again."
                )
            found.add(name)
            pending.extend(nodes[name].input)
    return found


def find_tensor(graph: Any, name: str, what: str) -> Any:
    try:
        return graph.get_tensor_by_name(tensor_name(name))
    except (KeyError, ValueError):
        known = (public_name(tensor.name) for op in graph.get_operations() for tensor in op.outputs)
        raise OptionError(f"{what} names {name!r}, which is not in the graph. {suggestion(name, known)}") from None


def make_tf_graph(
    graph_def: Any, inputs: Mapping[str, str] | None, outputs: Mapping[str, str], graph: Any = None
) -> TfGraph:
    """`inputs` and `outputs` map the user's names to tensors; no `inputs` means the placeholders in use.

    `graph` is `graph_def` imported, for callers that have it already.
    """
    graph = graph or import_structure(graph_def)
    fetched = {name: find_tensor(graph, tensor, "outputs") for name, tensor in outputs.items()}
    fed = {name: find_tensor(graph, tensor, "inputs") for name, tensor in (inputs or {}).items()}
    nodes = by_name(graph_def)
    needed = ancestors(nodes, (t.name for t in fetched.values()), stop={t.name for t in fed.values()})
    initializers = find_initializers(graph_def, needed)
    needed |= ancestors(nodes, initializers)
    kept = [node for node in graph_def.node if node.name in needed]

    if variables := [node.name for node in kept if node.op in VARIABLES]:
        raise ConversionError(
            f"The graph is not frozen: it holds no values for the variables {listing(variables)}. "
            "Load it with LoadSavedModel or LoadCheckpoint, or freeze the graph first."
        )
    fed_nodes = {tensor.op.name for tensor in fed.values()}
    unfed = [node.name for node in kept if node.op in PLACEHOLDERS and node.name not in fed_nodes]
    if inputs is None:
        fed = {name: graph.get_tensor_by_name(tensor_name(name)) for name in unfed}
    elif unfed:
        raise OptionError(f"The outputs also depend on {listing(unfed)}. Add them to the inputs.")

    pruned = tf.compat.v1.GraphDef(versions=graph_def.versions, library=graph_def.library)
    placeholders = {tensor.name: _add_placeholder(pruned, tensor, needed) for tensor in fed.values()}
    for node in kept:
        if node.op not in PLACEHOLDERS:
            _add_node(pruned, node, placeholders)
    return TfGraph(
        pruned,
        inputs={name: _spec(name, tensor) for name, tensor in fed.items()},
        outputs={name: _spec(name, tensor) for name, tensor in fetched.items()},
        input_tensors={name: tensor_name(placeholders[tensor.name]) for name, tensor in fed.items()},
        output_tensors={name: tensor_name(placeholders.get(t.name, t.name)) for name, t in fetched.items()},
        initializers=tuple(initializers),
    )


def _add_placeholder(graph_def: Any, tensor: Any, needed: set[str]) -> str:
    name: str = tensor.op.name
    if tensor.op.type not in PLACEHOLDERS and (name in needed or tensor.value_index):
        name = tensor.graph.unique_name(f"{name}_fed_{tensor.value_index}")  # its node serves other outputs
    node = graph_def.node.add(name=name, op="Placeholder")
    node.attr["dtype"].type = tensor.dtype.base_dtype.as_datatype_enum
    node.attr["shape"].shape.CopyFrom(tensor.shape.as_proto())
    return name


def _add_node(graph_def: Any, source: Any, placeholders: Mapping[str, str]) -> None:
    node = graph_def.node.add()
    node.CopyFrom(source)
    node.input[:] = [placeholders.get(tensor_name(tensor), tensor) for tensor in source.input]
    node.ClearField("device")
    node.attr.pop("_class", None)  # colocation may name nodes that are gone
    if node.op == "PlaceholderWithDefault":
        node.op = "Identity"
        node.attr["T"].type = node.attr["dtype"].type
        del node.attr["dtype"], node.attr["shape"]


def _spec(name: str, tensor: Any) -> TensorSpec:
    if not tensor.dtype.is_numpy_compatible:
        raise ConversionError(f"{name!r} is a {tensor.dtype.name}, not an array. Choose another tensor.")
    shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    return TensorSpec(np.dtype(tensor.dtype.as_numpy_dtype), shape)
