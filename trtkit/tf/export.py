"""Convert a `TfGraph` to ONNX with tf2onnx."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import onnx
import onnx_ir as ir

from trtkit.errors import ConversionError, brief, listing
from trtkit.onnx.editing import OWN_DOMAIN, name_ends
from trtkit.onnx.origins import Origin
from trtkit.tensors import check_input_names
from trtkit.tf.class_lists import NMS_OPS
from trtkit.tf.class_nms import merge_class_nms
from trtkit.tf.corrections import correct_attributes, correct_ops, tf2onnx
from trtkit.tf.editing import GraphEditor
from trtkit.tf.graph import TfGraph, producer, tensor_name
from trtkit.tf.nms_export import express_nms
from trtkit.tf.optimizers import optimize, optimize_with_copies
from trtkit.tf.provenance import record_origins
from trtkit.tf.runtime import import_graph, session, tf
from trtkit.tf.tiled_nms import is_tiled_nms, mark_tiled_nms, replace_tiled_nms
from trtkit.tf.weights import restore_kernels, without_kernels

_OPSET = 17
_IR_VERSION = 10  # the first with metadata on nodes
_ADVICE = "Write that part with other ops, or move it out of the model."
_lock = threading.Lock()
_log = logging.getLogger("trtkit")


def to_onnx(graph: TfGraph, ranks: Mapping[str, int] | None = None, *, merge_nms: bool = True) -> onnx.ModelProto:
    """`ranks` completes the inputs whose rank the graph leaves open."""
    graph_def, kernels = without_kernels(graph.graph_def)
    _set_ranks(graph_def, graph, ranks or {})
    inputs = list(graph.input_tensors.values())
    outputs = [_add_output(graph_def, graph, name, index) for index, name in enumerate(graph.outputs)]
    try:
        graph_def, stands_for = _prepare(graph_def, inputs + outputs, merge_nms=merge_nms)
        fed = inputs + [tensor_name(node.name) for node in graph_def.node if node.name in kernels]
        with _tf2onnx_contained():
            model = ir.from_proto(_run_tf2onnx(graph_def, fed, outputs))
    except ConversionError:
        raise
    except Exception as error:  # tf2onnx raises anything from AssertionError to KeyError
        raise ConversionError(
            f"tf2onnx cannot convert the graph: {type(error).__name__}: {brief(error)} {_ADVICE}"
        ) from error

    model.ir_version = _IR_VERSION
    restore_kernels(model, kernels)
    found = {value.name: value for value in model.graph.inputs}
    model.graph.inputs[:] = [found.get(tensor) or ir.Value(name=tensor) for tensor in inputs]
    for value, spec in zip(model.graph.inputs, graph.inputs.values(), strict=True):
        if value.type is None:  # tf2onnx drops an input that nothing reads
            value.dtype = ir.DataType.from_numpy(spec.dtype)
            value.shape = None if spec.shape is None else ir.Shape(spec.shape)
    record_origins(model, graph, graph_def, stands_for)
    express_nms(model)
    correct_attributes(model)
    name_ends(model, list(graph.inputs), list(graph.outputs))
    return ir.to_proto(model)


def _set_ranks(graph_def: Any, graph: TfGraph, ranks: Mapping[str, int]) -> None:
    check_input_names(ranks, graph.inputs, "ranks")
    unranked = [name for name, spec in graph.inputs.items() if spec.shape is None]
    if missing := [name for name in unranked if name not in ranks]:  # tf2onnx would take them for scalars
        raise ConversionError(
            f"The graph states no rank for {listing(missing)}. "
            "Pass input_shapes= to CreateTrtGraph, or ranks= to OnnxFromTf."
        )
    open_ranks = {producer(graph.input_tensors[name]): ranks[name] for name in unranked}
    for node in graph_def.node:
        if node.name in open_ranks:
            node.attr["shape"].shape.CopyFrom(tf.TensorShape([None] * open_ranks[node.name]).as_proto())


def _add_output(graph_def: Any, graph: TfGraph, name: str, index: int) -> str:
    """A node of its own for each output, since several may share a tensor or be an input."""
    node = graph_def.node.add(name=f"trtkit_output_{index}", op="Identity", input=[graph.output_tensors[name]])
    node.attr["T"].type = tf.as_dtype(graph.outputs[name].dtype).as_datatype_enum
    return f"{node.name}:0"


def _prepare(graph_def: Any, keep: list[str], *, merge_nms: bool) -> tuple[Any, dict[str, list[Origin]]]:
    """The graph for tf2onnx, and the user's nodes that each added one stands for."""
    stands_for: dict[str, list[Origin]] = {}

    def edit(target: Any, rewrite: Callable[[GraphEditor], None]) -> None:
        rewrite(editor := GraphEditor(target))
        editor.finish(keep)
        stands_for.update(editor.origins())

    if merge_nms and any(node.op in NMS_OPS for node in graph_def.node):
        edit(graph_def, merge_class_nms)  # first, since it removes thousands of nodes
    simplified = _simplify(graph_def, keep)
    mark_tiled_nms(graph_def.library.function, simplified)
    if merge_nms and any(map(is_tiled_nms, simplified.node)):
        edit(simplified, replace_tiled_nms)
        simplified = _simplify(simplified, keep)
    return simplified, stands_for


def _simplify(graph_def: Any, keep: list[str]) -> Any:
    """Inline functions and fold constants with Grappler, as tf2onnx's patterns expect."""
    from tensorflow.core.protobuf.device_properties_pb2 import NamedDevice
    from tensorflow.python.grappler import cluster, tf_optimizer

    for function in graph_def.library.function:
        _allow_inlining([function, *function.node_def])
    _allow_inlining(graph_def.node)
    config = tf.compat.v1.ConfigProto()
    rewrites = config.graph_options.rewrite_options
    rewrites.optimizers[:] = ["constfold", "function", "dependency"]
    rewrites.min_graph_nodes = -1
    rewrites.experimental_disable_folding_quantization_emulation = True
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(keep)
    # Left to itself, Grappler opens every GPU to learn its properties.
    cpu = NamedDevice(name="/job:localhost/replica:0/task:0/device:CPU:0", properties={"type": "CPU"})
    return tf_optimizer.OptimizeGraph(config, meta_graph, cluster=cluster.Cluster(devices=[cpu]))


def _allow_inlining(holders: Iterable[Any]) -> None:
    """Grappler leaves alone a function that is marked for XLA, as Keras marks grouped convolutions.

    It would also turn marked loops into TF1's, in which tf2onnx cannot follow TF2's lists.
    """
    for holder in holders:
        for mark in ("_XlaMustCompile", "_XlaCompile", "_noinline", "_lower_using_switch_merge"):
            holder.attr.pop(mark, None)


@contextlib.contextmanager
def _tf2onnx_contained() -> Iterator[None]:
    """tf2onnx keeps global state, logs what it also raises, and opens sessions that would take the GPU."""
    logger = logging.getLogger("tf2onnx")
    with _lock:
        level, open_session = logger.level, tf2onnx.tf_loader.tf_session
        logger.setLevel(logging.CRITICAL)
        tf2onnx.tf_loader.tf_session = session
        try:
            yield
        finally:
            logger.setLevel(level)
            tf2onnx.tf_loader.tf_session = open_session


def _run_tf2onnx(graph_def: Any, inputs: list[str], outputs: list[str]) -> onnx.ModelProto:
    # tf2onnx copies the graph many times over, so the other weights travel beside it too.
    weights = tf2onnx.tf_utils.compress_graph_def(graph_def)
    converted = _translate(graph_def, inputs, outputs, weights)
    try:
        optimized = optimize(converted)
    except Exception as error:
        _log.warning("An optimiser of tf2onnx failed and is skipped; the model may run slower: %s", brief(error))
        optimized = optimize_with_copies(_translate(graph_def, inputs, outputs, weights))
    return optimized.make_model("trtkit")


def _translate(graph_def: Any, inputs: list[str], outputs: list[str], weights: Mapping[str, bytes]) -> Any:
    with import_graph(graph_def).as_default() as imported:
        converted = tf2onnx.tfonnx.process_tf_graph(
            imported,
            opset=_OPSET,
            input_names=inputs,
            output_names=outputs,
            const_node_values=weights,
            custom_rewriter=[correct_ops],
        )
    converted.delete_unused_nodes(converted.outputs)  # it leaves behind some nodes that it has replaced
    if left := [f"{node.name} ({node.type})" for node in _unconverted(converted)]:
        lowered = any(node.op == "Enter" for node in graph_def.node) and "(TensorList" in "".join(left)
        advice = "Load the SavedModel instead, or freeze it with lower_control_flow=False." if lowered else _ADVICE
        raise ConversionError(f"ONNX has no counterpart for {listing(left)}. {advice}")
    return converted


def _unconverted(graph: Any) -> Iterator[Any]:
    for node in graph.get_nodes():
        known = node.domain == OWN_DOMAIN or onnx.defs.has(node.type, _OPSET, node.domain or "")
        if not (node.is_const() or node.is_graph_input() or known):
            yield node
        for body in (node.get_body_graphs() or {}).values():
            yield from _unconverted(body)
