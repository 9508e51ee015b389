"""The functions in a `GraphDef`'s library."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from trtkit.errors import ConversionError, brief
from trtkit.tf.nodes import all_nodes, become, clear_placement, reach
from trtkit.tf.runtime import tf
from trtkit.tf.tiled_nms import mark_tiled_nms

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}


def become_call(node: Any, function: str, inputs: list[str], in_types: Iterable[int], out_types: Iterable[int]) -> None:
    types = {"Tin": list(in_types), "Tout": list(out_types)}
    become(node, "StatefulPartitionedCall", inputs)
    node.attr["f"].func.name = function
    for name, dtypes in types.items():
        node.attr[name].list.type[:] = dtypes


def drop_unused_functions(graph_def: Any) -> None:
    functions = {function.signature.name: function for function in graph_def.library.function}

    def called(nodes: Iterable[Any]) -> Iterator[str]:
        for node in nodes if functions else ():
            attributes = node.attr.values()
            names = [node.op, *(function.name for value in attributes for function in (value.func, *value.list.func))]
            yield from filter(functions.__contains__, names)

    used = reach(called(graph_def.node), lambda name: called(functions[name].node_def))
    graph_def.library.function.sort(key=lambda function: (function.signature.name not in used, function.signature.name))
    del graph_def.library.function[len(used) :]
    graph_def.library.ClearField("gradient")


def inline_calls(graph_def: Any, keep: Iterable[str]) -> None:
    """Replace calls by the nodes of their functions. Loops and conditions keep theirs."""
    from tensorflow.core.protobuf.device_properties_pb2 import NamedDevice
    from tensorflow.python.grappler import cluster, tf_optimizer

    calls = _CALLS | {function.signature.name for function in graph_def.library.function}
    if not any(node.op in calls for node in graph_def.node):
        return
    drop_unused_functions(graph_def)
    for function in graph_def.library.function:
        function.attr.pop("api_implements", None)  # Grappler would wait for a device to choose by
    for node in all_nodes(graph_def):
        node.attr.pop("_lower_using_switch_merge", None)
    config = tf.compat.v1.ConfigProto()
    rewrites = config.graph_options.rewrite_options
    rewrites.optimizers.append("function")
    rewrites.function_optimization = rewrites.AGGRESSIVE
    rewrites.min_graph_nodes = -1
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(keep)
    # Left to itself, Grappler opens every GPU to learn its properties.
    cpu = NamedDevice(name="/job:localhost/replica:0/task:0/device:CPU:0", properties={"type": "CPU"})
    try:
        inlined = tf_optimizer.OptimizeGraph(config, meta_graph, cluster=cluster.Cluster(devices=[cpu]))
    except (ValueError, tf.errors.OpError) as error:
        raise ConversionError(
            f"TensorFlow {tf.__version__} cannot read the model's functions: {brief(error)} "
            "If it uses custom ops, call tf.load_op_library first; otherwise export it again."
        ) from error
    mark_tiled_nms(graph_def.library.function, inlined)
    clear_placement(inlined)
    graph_def.CopyFrom(inlined)
