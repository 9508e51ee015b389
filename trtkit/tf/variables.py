"""Turn variables into constants, in a graph that does not change them while it runs."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from trtkit.errors import ConversionError, listing
from trtkit.tf.functions import drop_unused_functions
from trtkit.tf.nodes import all_nodes, become, become_constant, by_name, data_ancestors, drop_controls, origin
from trtkit.tf.runtime import tf

_WRITES = (
    *("Assign", "Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "ResourceScatter", "Scatter"),
    *("StridedSliceAssign", "ResourceStridedSliceAssign", "CountUpTo", "ResourceCountUpTo", "RngReadAndSkip"),
    *("LookupTableInsert", "LookupTableRemove"),
)


def is_update(node: Any) -> bool:
    return _writes_first_input(node.op) and bool(node.input)


@functools.cache
def _writes_first_input(op: str) -> bool:
    from tensorflow.python.framework import op_def_registry

    if not op.startswith(_WRITES) or not (definition := op_def_registry.get(op)):
        return False
    target = definition.input_arg[0]
    return bool(target.is_ref or target.type == tf.resource)


def drop_updates(graph_def: Any, needed: Collection[str], outputs: Collection[str]) -> bool:
    """Skip the updates that no output can notice, such as those of moving averages, and refuse the others."""
    nodes = by_name(graph_def)
    updates = [node for node in graph_def.node if node.name in needed and is_update(node)]
    read = data_ancestors(nodes, outputs) if updates else set()
    stateful = [node.name for node in updates if origin(nodes, node.input[0]).name in read]
    drop_unused_functions(graph_def)
    stateful += [node.name for function in graph_def.library.function for node in function.node_def if is_update(node)]
    if stateful:
        raise ConversionError(
            f"The model keeps state from one call to the next, in {listing(stateful)}, and an engine has none. "
            "Export it for inference (training=False), or pass the state in as an input and return it as an output."
        )
    drop_controls(graph_def, (node.name for node in updates))
    return bool(updates)


def split_gathers(graph_def: Any) -> None:
    """TensorFlow cannot freeze a `ResourceGather` in a loop or with batch dimensions, but can a read and a gather."""
    scopes = [(graph_def.node, "", ""), *((f.node_def, ":value:0", ":output:0") for f in graph_def.library.function)]
    for nodes, value_port, output_port in scopes:
        for node in [node for node in nodes if node.op == "ResourceGather"]:
            dtype, index_type, batch = node.attr["dtype"].type, node.attr["Tindices"].type, node.attr["batch_dims"].i
            read = nodes.add(name=f"{node.name}/whole", input=[name for name in node.input if name.startswith("^")])
            become(read, "ReadVariableOp", node.input[:1], dtype=dtype)
            axis = nodes.add(name=f"{node.name}/along", input=[f"^{read.name}"])
            become_constant(axis, batch, tf.int32)
            inputs = [read.name + value_port, node.input[1], axis.name + output_port]
            become(node, "GatherV2", inputs, Tparams=dtype, Tindices=index_type, Taxis=tf.int32.as_datatype_enum)
            node.attr["batch_dims"].i = batch


def with_constants(graph_def: Any, values: Mapping[str, Any]) -> Any:
    """The graph with a constant for each of these nodes, in the loops and branches that they enter too."""
    from tensorflow.python.framework import convert_to_constants as constants

    for node in all_nodes(graph_def):
        if "T" in node.attr and tf.resource.as_datatype_enum in node.attr["T"].list.type:
            node.attr.pop("_output_shapes", None)  # a loop records a handle as a scalar
    data = constants._ConverterData(graph_def)
    for name, value in values.items():
        array = np.asarray(value, object if isinstance(value, bytes) else None)
        data.tensor_data[name] = constants._TensorData(array, tf.as_dtype(array.dtype).as_datatype_enum, None)
    frozen, _ = constants._replace_variables_by_constants(data)
    for node in all_nodes(frozen):
        if "output_shapes" in node.attr and not node.attr["output_shapes"].WhichOneof("value"):
            del node.attr["output_shapes"]  # looking for it has made it
    return frozen
