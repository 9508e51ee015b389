"""TensorFlow does not infer the shapes of what goes into and comes out of a TF1 `map_fn`."""

from __future__ import annotations

from typing import Any

from trtkit.tf.nodes import state_shape
from trtkit.tf.runtime import import_graph, tf

_MOST_ROUNDS = 8  # each gets through one more loop


def import_with_array_shapes(graph_def: Any) -> Any:
    """The shapes are also written into `graph_def`."""
    readers = [node for node in graph_def.node if node.op in ("TensorArrayReadV3", "TensorArrayGatherV3")]
    for _ in range(_MOST_ROUNDS):
        graph, learned = import_graph(graph_def), False
        for node in readers:
            op = graph.get_operation_by_name(node.name)
            if op.outputs[0].shape.rank is None and (row := _row_shape(op.inputs[0].op)).rank is not None:
                shape = row if node.op == "TensorArrayReadV3" else tf.TensorShape([None]).concatenate(row)
                state_shape(node, shape)
                learned = True
        if not learned:
            break
    return graph


def _row_shape(array: Any) -> Any:
    """From the one op that fills the array."""
    array = array.inputs[0].op if array.type == "Enter" else array
    users = array.outputs[0].consumers() if array.type == "TensorArrayV3" else []
    users = [user for op in users for user in (op.outputs[0].consumers() if op.type == "Enter" else [op])]
    writers = [op for op in users if op.type not in ("TensorArrayReadV3", "TensorArrayGatherV3", "TensorArraySizeV3")]
    if len(writers) != 1 or writers[0].type not in ("TensorArrayScatterV3", "TensorArrayWriteV3"):
        return tf.TensorShape(None)
    shape = writers[0].inputs[2].shape
    return shape[1:] if writers[0].type == "TensorArrayScatterV3" else shape
