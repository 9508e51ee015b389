"""TensorFlow itself, and ways to use it that leave the GPU and global settings alone."""

from __future__ import annotations

from typing import Any

from trtkit.errors import ConversionError, brief
from trtkit.optional import require

tf = require("tensorflow", extra="tensorflow")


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


def session(graph: Any = None, *, gpu: bool = False) -> Any:
    """A session that sees no GPU unless asked, and then takes only the memory it needs."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    if gpu:
        config.gpu_options.allow_growth = True
    else:
        config.device_count["GPU"] = 0
    return tf.compat.v1.Session(graph=graph, config=config)


def on_cpu() -> Any:
    """A scope for eager work. TensorFlow claims a GPU's memory when it first puts a tensor there."""
    return tf.device("/CPU:0")
