"""Run tf2onnx on a prepared graph, and learn from a failure which nodes are at fault."""

from __future__ import annotations

import contextlib
import logging
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from trtkit.errors import ConversionError, RunError, brief, listing
from trtkit.mapped import PackedModel
from trtkit.onnx.editing import OWN_DOMAIN
from trtkit.onnx.session import open_session
from trtkit.tf.corrections import correct_ops, tf2onnx
from trtkit.tf.graph import tensor_name
from trtkit.tf.optimizers import optimize, optimize_with_copies
from trtkit.tf.runtime import import_graph, session

OPSET = 17
_MOST_CHECKED_ELEMENTS = 1024
_lock = threading.Lock()
_log = logging.getLogger("trtkit")


class Job(NamedTuple):
    """tf2onnx copies a graph many times over, so its large constants travel beside it, by node name."""

    graph_def: Any
    inputs: Sequence[str]
    outputs: Sequence[str]
    kernels: Mapping[str, Any]
    weights: Mapping[str, bytes]


class Suspect(NamedTuple):
    name: str
    op: str | None
    reason: str


class UntranslatableError(ConversionError):
    def __init__(self, reason: str, suspects: Sequence[Suspect] = ()) -> None:
        super().__init__(reason)
        self.suspects = suspects


class _Failures(logging.Handler):
    """tf2onnx raises the first error of its handlers, but logs each with its node."""

    def __init__(self) -> None:
        super().__init__()
        self.suspects: list[Suspect] = []

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Failed to convert node") and record.exc_info and isinstance(record.args, tuple):
            self.suspects.append(Suspect(str(record.args[0]), None, _crash(record.exc_info[1])))


def translate(job: Job, imported: Any = None) -> onnx.ModelProto:
    """`imported` is the job's graph, for a caller that has it already."""
    with _tf2onnx_contained() as failures:
        try:
            converted = _converted(job, imported)
            try:
                optimized = optimize(converted)
            except Exception as error:
                _log.warning(
                    "An optimiser of tf2onnx failed and is skipped; the model may run slower: %s", brief(error)
                )
                optimized = optimize_with_copies(_converted(job, None))
            return optimized.make_model("trtkit")
        except (UntranslatableError, MemoryError):
            raise
        except Exception as error:  # tf2onnx raises anything from AssertionError to KeyError
            raise UntranslatableError(_crash(error), failures.suspects) from error


def check_loads(model: onnx.ModelProto) -> None:
    """Large weights are taken as inputs, which spares copying them."""
    graph = onnx.GraphProto(name="check", node=model.graph.node, input=model.graph.input, output=model.graph.output)
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= _MOST_CHECKED_ELEMENTS:
            graph.initializer.append(tensor)
        else:
            graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    light = onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version, functions=model.functions
    )
    try:
        open_session(PackedModel(light.SerializeToString()), brief_use=True)
    except RunError as error:
        reason = f"ONNX Runtime cannot load its translation: {brief(str(error.__cause__).rpartition(' : ')[2], 200)}"
        words = dict.fromkeys(word.strip("():,.[]'\"") for word in str(error.__cause__).split())
        named = {node.name for node in graph.node if node.name in words and node.name != node.op_type}
        raise UntranslatableError(reason, [Suspect(name, None, reason) for name in sorted(named)]) from error


def _crash(error: BaseException | None) -> str:
    return f"tf2onnx cannot convert it: {type(error).__name__}: {brief(error, 200)}"


@contextlib.contextmanager
def _tf2onnx_contained() -> Iterator[_Failures]:
    """tf2onnx keeps global state, logs what it also raises, and opens sessions that would take the GPU."""
    logger, failures = logging.getLogger("tf2onnx"), _Failures()
    with _lock:
        level, before = logger.level, (logger.handlers, logger.propagate, tf2onnx.tf_loader.tf_session)
        logger.setLevel(logging.ERROR)
        logger.handlers, logger.propagate, tf2onnx.tf_loader.tf_session = [failures], False, session
        try:
            yield failures
        finally:
            logger.setLevel(level)
            logger.handlers, logger.propagate, tf2onnx.tf_loader.tf_session = before


def _converted(job: Job, imported: Any) -> Any:
    kernels = [tensor_name(node.name) for node in job.graph_def.node if node.name in job.kernels]
    with (imported or import_graph(job.graph_def)).as_default() as graph:
        converted = tf2onnx.tfonnx.process_tf_graph(
            graph,
            opset=OPSET,
            input_names=[*job.inputs, *kernels],
            output_names=list(job.outputs),
            const_node_values=job.weights,
            custom_rewriter=[correct_ops],
        )
    converted.delete_unused_nodes(converted.outputs)  # it leaves behind some nodes that it has replaced
    if left := [Suspect(n.name, n.type, f"ONNX has no counterpart for {n.type}") for n in _unconverted(converted)]:
        raise UntranslatableError(f"ONNX has no counterpart for {listing(f'{s.name} ({s.op})' for s in left)}", left)
    return converted


def _unconverted(graph: Any) -> Iterator[Any]:
    for node in graph.get_nodes():
        known = node.domain == OWN_DOMAIN or onnx.defs.has(node.type, OPSET, node.domain or "")
        if not (node.is_const() or node.is_graph_input() or known):
            yield node
        for body in (node.get_body_graphs() or {}).values():
            yield from _unconverted(body)
