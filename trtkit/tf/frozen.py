"""Read a frozen graph and find its outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from trtkit.errors import ConversionError, brief
from trtkit.files import FROZEN_GRAPH, read_bytes, wrong_file
from trtkit.tensors import public_name
from trtkit.tf.graph import TfGraph
from trtkit.tf.prune import PLACEHOLDERS, find_tensor, make_tf_graph
from trtkit.tf.runtime import import_structure, tf


def read_graph_def(path: Path) -> Any:
    """A `GraphDef` in either of protobuf's encodings, whatever the file's suffix."""
    content = read_bytes(path, FROZEN_GRAPH)
    with contextlib.suppress(DecodeError):
        graph_def = tf.compat.v1.GraphDef.FromString(content)
        if graph_def.node:
            return graph_def
    try:
        graph_def = text_format.Parse(content.decode("utf-8-sig"), tf.compat.v1.GraphDef())
    except UnicodeDecodeError as error:
        raise wrong_file(path, FROZEN_GRAPH, "it is neither a whole binary graph nor UTF-8 text") from error
    except (text_format.ParseError, RecursionError) as error:
        cause = f"it is not a whole binary graph, and as text it fails at {brief(error, 200)!r}"
        raise wrong_file(path, FROZEN_GRAPH, cause) from error
    if not graph_def.node:
        raise wrong_file(path, FROZEN_GRAPH, "it holds no nodes")
    return graph_def


def from_graph_def(graph_def: Any, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> TfGraph:
    graph = import_structure(graph_def)
    return make_tf_graph(
        graph_def,
        inputs=None if inputs is None else {name: name for name in inputs},
        outputs={name: name for name in outputs or _find_outputs(graph, inputs)},
        graph=graph,
    )


def _find_outputs(graph: Any, inputs: Sequence[str] | None) -> list[str]:
    """The results that depend on an input and that nothing else uses."""
    operations = graph.get_operations()
    if inputs is None:
        pending = [op.outputs[0] for op in operations if op.type in PLACEHOLDERS]
    else:
        pending = [find_tensor(graph, name, "inputs") for name in inputs]
    downstream = set()
    while pending:
        for op in pending.pop().consumers():
            if op not in downstream:
                downstream.add(op)
                pending.extend(op.outputs)

    ordering_only = {before for op in operations for before in op.control_inputs}
    outputs = [
        public_name(tensor.name)
        for op in operations
        if op in downstream and op not in ordering_only and _is_last(op)
        for tensor in (op.outputs[:1] if op.type.startswith(("FusedBatchNorm", "Merge")) else op.outputs)
        if tensor.dtype.is_numpy_compatible
    ]
    if not outputs:
        raise ConversionError("The graph has no result that depends on an input. Name them with inputs= and outputs=.")
    return outputs


def _is_last(op: Any) -> bool:
    """Summaries, and the ends that TF1 control flow leaves loose, are not results."""
    is_pivot = op.type == "Identity" and op.inputs[0].op.type == "Switch"
    if is_pivot or op.type == "Switch" or op.type.endswith("Summary"):
        return False
    users = [user.type for tensor in op.outputs for user in tensor.consumers()]
    return op.type != "Exit" and all(user.endswith("Summary") for user in users)
