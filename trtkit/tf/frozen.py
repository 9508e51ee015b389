"""Read a frozen graph and find its outputs."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from trtkit.errors import ConversionError, brief, listing
from trtkit.garbage import collecting_only_new_objects
from trtkit.recognition import FROZEN_GRAPH, read_bytes, wrong_file
from trtkit.tensors import public_name
from trtkit.tf.graph import TfGraph, producer
from trtkit.tf.inference import Choices, for_inference
from trtkit.tf.nodes import by_name, data_ancestors, reach
from trtkit.tf.prune import PLACEHOLDERS, find_tensor
from trtkit.tf.repair import repair
from trtkit.tf.runtime import import_structure, tf
from trtkit.tf.saving import read_notes

_GRADIENTS = re.compile(r"(.*/)?gradients(_\d+)?/(?=.*_grad(_\d+)?/)")  # the scopes that tf.gradients makes
_log = logging.getLogger("trtkit")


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


@collecting_only_new_objects()
def from_graph_def(
    graph_def: Any,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    choices: Choices,
    setup: Sequence[str] = (),
) -> TfGraph:
    """Uses up `graph_def`. The nodes in `setup` restore its variables."""
    updates = repair(graph_def)
    saved_inputs, saved_outputs, layers = read_notes(graph_def)
    if saved_outputs:  # it has been settled once
        if inputs is None and outputs is None:
            inputs = [name for name in saved_inputs if name not in choices.constants]
        constants = {producer(saved_inputs.get(name, name)): value for name, value in choices.constants.items()}
        choices, outputs = Choices(constants, choices.dropout or "keep"), outputs or list(saved_outputs)
    graph = None
    if outputs is None:
        graph = import_structure(graph_def)
        backward = _backward_passes(graph, updates)
        outputs = _without_losses(graph_def, graph, _find_outputs(graph, inputs, updates, backward), inputs or ())
        if backward:
            outputs = _without_metrics(graph, outputs)
    loaded = for_inference(
        graph_def,
        None if inputs is None else {name: saved_inputs.get(name, name) for name in inputs},
        {name: saved_outputs.get(name, name) for name in outputs},
        choices,
        setup=setup,
        graph=graph,
    )
    return dataclasses.replace(loaded, layers=layers)


def _find_outputs(
    graph: Any, inputs: Sequence[str] | None, updates: Collection[str], backward: tuple[str, ...]
) -> list[str]:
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
        if op in downstream and op not in ordering_only and op.name not in updates and _is_last(op)
        if not op.name.startswith(backward)
        for tensor in (op.outputs[:1] if op.type.startswith(("FusedBatchNorm", "Merge")) else op.outputs)
        if tensor.dtype.is_numpy_compatible
    ]
    if not outputs:
        raise ConversionError("The graph has no result that depends on an input. Name them with inputs= and outputs=.")
    return outputs


def _backward_passes(graph: Any, updates: Collection[str]) -> tuple[str, ...]:
    """The name scopes of the gradients that an optimizer applies. Others, such as a saliency map, may be results."""

    def sources(name: str) -> list[str]:
        operation = graph.get_operation_by_name(name)
        return [before.name for before in (*(tensor.op for tensor in operation.inputs), *operation.control_inputs)]

    return tuple({found[0] for found in map(_GRADIENTS.match, reach(updates, sources)) if found})


def _without_losses(graph_def: Any, graph: Any, results: list[str], inputs: Collection[str]) -> list[str]:
    """Labels are placeholders that a cross entropy compares with its logits. What needs them is for training."""
    losses = [node for node in graph_def.node if node.op.endswith("CrossEntropyWithLogits")]
    if not losses:
        return results
    nodes = by_name(graph_def)
    logits, targets = (data_ancestors(nodes, [loss.input[side] for loss in losses]) for side in (0, 1))
    labels = {name for name in targets - logits if nodes[name].op in PLACEHOLDERS and name not in inputs}
    training = [name for name in results if not labels.isdisjoint(data_ancestors(nodes, [name]))]
    if all(find_tensor(graph, name, "outputs").shape.rank for name in training):
        return results  # a score for each example, not a loss
    problem = f"{listing(training)} need the labels {listing(sorted(labels))}"
    if len(training) == len(results):
        raise ConversionError(
            f"The graph's only results are for training: {problem}. Name what inference needs with outputs=; "
            f"the logits are {listing(loss.input[0] for loss in losses)}."
        )
    _log.warning("%s, and are left out. Name them in outputs= to keep them.", problem)
    return [name for name in results if name not in training]


def _without_metrics(graph: Any, results: list[str]) -> list[str]:
    """Beside an optimizer, a scalar is a loss or a metric, and a bare shape is left from a loss's checks."""
    tensors = {name: find_tensor(graph, name, "outputs") for name in results}
    training = [name for name, tensor in tensors.items() if tensor.shape.rank == 0 or tensor.op.type == "Shape"]
    if len(training) == len(results):
        raise ConversionError(
            f"The graph's only results are for training: {listing(training)}. Name what inference needs with outputs=."
        )
    if training:
        _log.warning("%s are for training, and are left out. Name them in outputs= to keep them.", listing(training))
    return [name for name in results if name not in training]


def _is_last(op: Any) -> bool:
    """Summaries, and the ends that TF1 control flow leaves loose, are not results."""
    is_pivot = op.type == "Identity" and op.inputs[0].op.type == "Switch"
    is_predicate = op.type == "Identity" and op.name.endswith("/pred_id")  # every tf.cond makes one
    if is_pivot or is_predicate or op.type == "Switch" or op.type.endswith("Summary"):
        return False
    users = [user.type for tensor in op.outputs for user in tensor.consumers()]
    return op.type != "Exit" and all(user.endswith("Summary") for user in users)
