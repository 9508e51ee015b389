"""Write a `TfGraph` as a plain `GraphDef`, and for TensorBoard."""

from __future__ import annotations

import json
import re
import tempfile
import time
from pathlib import Path
from typing import Any

from google.protobuf.message import EncodeError

from trtkit.errors import FileError
from trtkit.files import atomic_write
from trtkit.tf.graph import TfGraph, producer, tensor_name
from trtkit.tf.nodes import become, become_constant, by_name, rename_nodes, renamed, unused_name
from trtkit.tf.runtime import tf, without_weights

# A constant that nothing reads. It holds the order of the ends, and the names that no node may have.
_NOTES = "trtkit_notes"
_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")
_INITIALIZE = "init_all_tables"  # as tf.tables_initializer names it


def with_user_names(graph: TfGraph) -> Any:
    """A `GraphDef` in which each input and output is a node of that name, where TensorFlow allows the name."""
    graph_def = tf.compat.v1.GraphDef()
    graph_def.CopyFrom(graph.graph_def)
    ends = {**graph.output_tensors, **graph.input_tensors}
    wanted = {name: t for name, t in ends.items() if _NODE_NAME.fullmatch(name) and t != tensor_name(name)}
    nodes = by_name(graph_def)
    taken = {*nodes, *ends}
    names = {}
    for name in sorted(nodes.keys() & {*wanted, _NOTES, _INITIALIZE} - (ends.keys() - wanted.keys())):
        names[name] = unused_name(name, taken)
        taken.add(names[name])
    names |= {producer(tensor): name for name, tensor in graph.input_tensors.items() if name in wanted}
    rename_nodes(graph_def, names)

    inputs, outputs = (
        {name: renamed(tensor, names) for name, tensor in side.items()}
        for side in (graph.input_tensors, graph.output_tensors)
    )
    for name, tensor in outputs.items():
        if name in wanted and name not in inputs:
            dtype = tf.as_dtype(graph.outputs[name].dtype).as_datatype_enum
            become(graph_def.node.add(name=name), "Identity", [tensor], T=dtype)
            outputs[name] = tensor_name(name)
    if graph.initializers:
        waits = [renamed(f"^{name}", names) for name in graph.initializers]
        graph_def.node.add(name=_INITIALIZE, op="NoOp", input=waits)
    layers = {names.get(name, name): around for name, around in graph.layers.items() if around}
    notes = json.dumps({"inputs": inputs, "outputs": outputs, "layers": layers})
    become_constant(graph_def.node.add(name=_NOTES), notes.encode(), tf.string)
    return graph_def


def read_notes(graph_def: Any) -> tuple[dict[str, str], dict[str, str], dict[str, list[tuple[str, str]]]]:
    """The inputs, outputs and layers of a graph that `with_user_names` made. For any other graph they are empty."""
    node = next((node for node in graph_def.node if node.name == _NOTES), None)
    if node is None:
        return {}, {}, {}
    try:
        notes = json.loads(node.attr["value"].tensor.string_val[0])
        layers = {name: [(layer, kind) for layer, kind in around] for name, around in notes["layers"].items()}
        return dict(notes["inputs"]), dict(notes["outputs"]), layers
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise FileError(f"The graph's node {_NOTES!r} is damaged. Save the graph again.") from error


def write_graph(graph_def: Any, path: Path) -> None:
    try:
        content = graph_def.SerializeToString(deterministic=True)
    except (EncodeError, ValueError) as error:
        raise FileError(f"Cannot write {str(path)!r}: a GraphDef holds less than 2 GB. Use SaveOnnx.") from error
    with atomic_write(path) as file:
        file.write(content)


def write_events(graph_def: Any, folder: Path) -> None:
    now = time.time()
    events = (
        tf.compat.v1.Event(wall_time=now, file_version="brain.Event:2"),
        tf.compat.v1.Event(wall_time=now, graph_def=without_weights(graph_def).SerializeToString()),
    )
    with (
        atomic_write(folder / f"events.out.tfevents.{int(now)}.trtkit") as file,
        tempfile.TemporaryDirectory() as scratch,
    ):
        records = Path(scratch, "records")  # TensorFlow's writer takes only a path
        with tf.io.TFRecordWriter(str(records)) as writer:
            for event in events:
                writer.write(event.SerializeToString())
        file.write(records.read_bytes())
