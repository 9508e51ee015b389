"""Run the pieces of a graph that stay on TensorFlow, and infer their shapes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from trtkit.errors import ConversionError, RunError, ShapeError, brief
from trtkit.mapped import PackedModel
from trtkit.onnx.editing import constant_of, name_of
from trtkit.onnx.opaque import Piece
from trtkit.onnx.packing import unpack
from trtkit.optional import require
from trtkit.tensors import Arrays
from trtkit.tf.graph import tensor_name
from trtkit.tf.nodes import CARRIERS, all_nodes, become_constant, by_name, state_shape
from trtkit.tf.runtime import import_structure, open_graph, tf

try_evaluate_constant = require("tensorflow.python.framework.tensor_util", extra="tensorflow").try_evaluate_constant

_RESIZE_LISTS = {"TensorListPushBack", "TensorListPopBack", "TensorListResize", "TensorListScatterIntoExistingList"}
_LARGEST_SHAPE_OPERAND = 64


class TfSession:
    """A model made of nothing but pieces. It takes and gives arrays by its own names."""

    def __init__(self, model: PackedModel) -> None:
        graph = unpack(model).graph
        self._constants = {name: constant_of(value) for name, value in graph.initializers.items()}
        self._outputs = list(map(name_of, graph.outputs))
        with contextlib.ExitStack() as opened:
            self._calls = [(node, _open(Piece.of(node), opened)) for node in graph]
            self.close = opened.pop_all().close

    def run(self, feed: Arrays) -> Arrays:
        values: dict[str, Any] = self._constants | feed
        for node, call in self._calls:
            try:
                results = call([values[name_of(value)] for value in node.inputs if value is not None])
            except (tf.errors.OpError, TypeError, ValueError) as error:
                cause = brief(getattr(error, "message", error))
                raise RunError(f"A TensorFlow segment cannot take this feed: {cause}") from error
            for value, result in zip(node.outputs, results, strict=True):
                # A result may share memory with the feed, a constant or another result.
                values[name_of(value)] = np.array(result, object if value.dtype == ir.DataType.STRING else None)
        return {name: values[name] for name in self._outputs}


def _open(piece: Piece, opened: contextlib.ExitStack) -> Callable[[Sequence[Any]], Any]:
    graph_def = tf.compat.v1.GraphDef.FromString(piece.graph_def)
    running, fetches = open_graph(graph_def, piece.fetched, piece.initializers, opened)
    fed = list(map(tensor_name, piece.fed))
    return lambda arrays: running.run(fetches, dict(zip(fed, arrays, strict=True)))


def annotate(node: ir.Node) -> None:
    """Give a piece's outputs their shapes, and their content where they only hold sizes."""
    piece = Piece.of(node)
    try:
        graph = _imported(piece, node.inputs)
        for name, stated, value in zip(piece.fetched, piece.shapes, node.outputs, strict=True):
            tensor = graph.get_tensor_by_name(name)
            shape = tensor.shape.merge_with(stated)
            value.shape = None if shape.rank is None else ir.Shape(shape.as_list())
            small = tensor.dtype in (tf.int32, tf.int64) and 0 < (shape.num_elements() or 0) <= _LARGEST_SHAPE_OPERAND
            if small and (content := try_evaluate_constant(tensor)) is not None:
                value.const_value = ir.tensor(np.array(content), name=value.name)
    except (ConversionError, ValueError) as error:
        raise ShapeError(f"TensorFlow rejects them: {brief(error.__cause__ or error)}") from error


def count_flops(node: ir.Node, inputs: Sequence[ir.Value | None]) -> int:
    """As for ONNX's ops. An open size counts as 1, and the body of a TF2 loop or branch not at all."""

    def sizes(tensor: Any) -> list[int]:
        return [size or 1 for size in tensor.shape.as_list()] if tensor.shape else []

    def flops(op: Any) -> int:
        result = math.prod(sizes(op.outputs[0]))
        if op.type.endswith("BackpropInput") or op.type == "Conv3DBackpropInputV2":
            return 2 * math.prod(sizes(op.inputs[2])) * math.prod(sizes(op.inputs[1])[:-1])
        if op.type in ("Conv2D", "Conv3D", "DepthwiseConv2dNative"):
            return 2 * result * math.prod(sizes(op.inputs[1])[: -1 if op.type.startswith("Conv") else 2])
        if op.type.startswith(("MatMul", "BatchMatMul")):
            transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
            return 2 * result * math.prod(sizes(op.inputs[0])[-1 - transposed :][:1])
        return result

    ops = _imported(Piece.of(node), inputs).get_operations()
    return sum(flops(op) for op in ops if op.inputs and op.outputs and op.type not in CARRIERS)


def _imported(piece: Piece, inputs: Sequence[ir.Value | None]) -> Any:
    """With all that is known of its inputs."""
    graph_def = tf.compat.v1.GraphDef.FromString(piece.graph_def)
    nodes = by_name(graph_def)
    for name, value in zip(piece.fed, inputs, strict=True):
        if (array := constant_of(value)) is not None and array.size <= _LARGEST_SHAPE_OPERAND:
            become_constant(nodes[name], array, nodes[name].attr["dtype"].type)
        elif value is not None and value.shape is not None:
            stated, sizes = nodes[name].attr["shape"].shape, [s if isinstance(s, int) else None for s in value.shape]
            stated.CopyFrom(tf.TensorShape(stated).merge_with(sizes).as_proto())
    graph = import_structure(graph_def)
    while _state_stack_lengths(graph, graph_def):
        graph = import_structure(graph_def)
    return graph


def _state_stack_lengths(graph: Any, graph_def: Any) -> bool:
    """TensorFlow does not see that a `map_fn` gives as many rows as its list was made with. True if any is new."""
    if any(n.op in _RESIZE_LISTS or _grows(n) for n in all_nodes(graph_def)):
        return False
    learned = False
    for node in graph_def.node:
        if node.op in ("TensorListStack", "TensorArrayGatherV3"):
            op = graph.get_operation_by_name(node.name)
            shape = op.outputs[0].shape
            count = _length(op) if shape.rank and shape[0] is None else None
            if count is not None and (rows := try_evaluate_constant(count)) is not None:
                state_shape(node, tf.TensorShape([int(rows), *shape[1:]]))
                learned = True
    return learned


def _grows(node: Any) -> bool:
    return any(flag in node.attr and node.attr[flag].b for flag in ("dynamic_size", "resize_if_index_out_of_bounds"))


def _length(stack: Any) -> Any:
    """The tensor that holds the number of rows, if it can be found."""
    if stack.type == "TensorArrayGatherV3":
        array, rows = stack.inputs[0].op, stack.inputs[1].op
        if rows.type != "Range" or [tf.get_static_value(rows.inputs[index]) for index in (0, 2)] != [0, 1]:
            return None
        whole = rows.inputs[1].op.type == "TensorArraySizeV3" and array.type == "TensorArrayV3"
        return array.inputs[0] if whole else rows.inputs[1]
    handle = stack.inputs[0]
    while True:
        if handle.op.type in ("While", "StatelessWhile", "IdentityN"):
            handle = handle.op.inputs[handle.value_index]
        elif handle.op.type in (*CARRIERS, "Exit") or (handle.op.type == "Merge" and _starts_loop(handle.op)):
            handle = handle.op.inputs[0]
        else:
            return handle.op.inputs[1] if handle.op.type == "TensorListReserve" else None


def _starts_loop(merge: Any) -> bool:
    return bool(merge.inputs[0].op.type == "Enter")
