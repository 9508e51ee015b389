"""TensorFlow itself, and ways to use it that leave the GPU and global settings alone."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

from trtkit.errors import ConversionError, RunError, brief
from trtkit.optional import require

tf = require("tensorflow", extra="tensorflow")

_MOST_SHAPE_ELEMENTS = 1 << 14  # far above what shape inference reads


def import_graph(graph_def: Any) -> Any:
    graph = tf.Graph()
    try:
        with graph.as_default():
            tf.import_graph_def(graph_def, name="")
    except (ValueError, tf.errors.OpError) as error:
        raise ConversionError(
            f"TensorFlow {tf.__version__} cannot import the graph: {brief(error)} "
            "If it uses custom ops, call tf.load_op_library first; otherwise export it again."
        ) from error
    return graph


def import_structure(graph_def: Any) -> Any:
    """For shapes and connections alone. Large constants lose their content, which would be copied three times."""
    return import_graph(without_weights(graph_def))


def without_weights(graph_def: Any) -> Any:
    light = tf.compat.v1.GraphDef(versions=graph_def.versions, library=graph_def.library)
    for node in graph_def.node:
        tensor = node.attr["value"].tensor if node.op == "Const" and "value" in node.attr else None
        if tensor is None or math.prod(size.size for size in tensor.tensor_shape.dim) <= _MOST_SHAPE_ELEMENTS:
            light.node.append(node)
        else:
            empty = light.node.add(name=node.name, op=node.op, input=node.input)
            empty.attr["dtype"].type = empty.attr["value"].tensor.dtype = tensor.dtype
            empty.attr["value"].tensor.tensor_shape.CopyFrom(tensor.tensor_shape)
    return light


def session(graph: Any = None, *, gpu: bool = False, optimize: bool = True) -> Any:
    """A session that sees no GPU unless asked, and then takes only the memory it needs."""
    # Other sessions share one pool of threads. Called from an op of theirs, this one could wait on it for ever.
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True, use_per_session_threads=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = not optimize
    if gpu:
        config.gpu_options.allow_growth = True
    else:
        config.device_count["GPU"] = 0
    return tf.compat.v1.Session(graph=graph, config=config)


def open_graph(
    graph_def: Any,
    fetched: Iterable[str],
    initializers: Iterable[str],
    cleanup: contextlib.ExitStack,
    *,
    gpu: bool = False,
) -> tuple[Any, list[Any]]:
    """A session with its lookup tables filled, and what to fetch from it for those tensors."""
    with import_graph(graph_def).as_default() as graph:
        # Without a reader of its own, one may be fused away, as a swish's sigmoid is.
        fetches = [tf.identity(graph.as_graph_element(name), name="trtkit_output") for name in fetched]
    cleanup.callback((running := session(graph, gpu=gpu)).close)
    try:
        running.run(list(initializers))
    except tf.errors.OpError as error:
        raise RunError(f"TensorFlow cannot fill the lookup tables: {brief(error.message)}") from error
    return running, fetches


def run_grappler(graph_def: Any, keep: Iterable[str], **rewrites: Any) -> Any:
    """A rewritten copy, which still holds `keep`. `rewrites` are the fields of a `RewriterConfig`."""
    from tensorflow.core.protobuf.device_properties_pb2 import NamedDevice
    from tensorflow.python.grappler import cluster, tf_optimizer

    config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"min_graph_nodes": -1, **rewrites}})
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(keep)
    # Left to itself, Grappler opens every GPU to learn its properties.
    cpu = NamedDevice(name="/job:localhost/replica:0/task:0/device:CPU:0", properties={"type": "CPU"})
    return tf_optimizer.OptimizeGraph(config, meta_graph, cluster=cluster.Cluster(devices=[cpu]))


def eagerly() -> Any:
    """Eager mode for this thread and this scope, even if the caller is building a graph."""
    from tensorflow.python.eager import context

    return context.eager_mode()


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """A scope for eager work. TensorFlow claims a GPU's memory when it first puts a tensor there."""
    with eagerly(), tf.device("/CPU:0"):
        yield
