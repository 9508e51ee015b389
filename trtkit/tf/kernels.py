"""Keep a graph's kernels beside it on the way to ONNX, since Grappler and tf2onnx copy a graph many times over."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from trtkit.onnx.editing import constant_of, discard, is_op, name_of, remove_unused
from trtkit.tensors import Array
from trtkit.tf.graph import producer
from trtkit.tf.nodes import by_name
from trtkit.tf.runtime import tf

_CONVOLUTIONS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative"}


def without_kernels(graph_def: Any) -> tuple[Any, dict[str, Any]]:
    """A copy in which each constant that only convolutions read is a placeholder, and those constants by name."""
    nodes = by_name(graph_def)

    def origin(tensor: str) -> str:
        while (node := nodes[producer(tensor)]).op == "Identity" and len(node.input) == 1:
            tensor = node.input[0]
        return producer(tensor)

    as_kernel: dict[str, bool] = {}
    for node in graph_def.node:
        for index, tensor in enumerate(node.input if node.op != "Identity" else ()):
            name = origin(tensor)
            as_kernel[name] = as_kernel.get(name, True) and node.op in _CONVOLUTIONS and index == 1
    kernels = {
        name: nodes[name].attr["value"].tensor
        for name, only in as_kernel.items()
        if only and nodes[name].op == "Const" and not nodes[name].input
    }

    light = tf.compat.v1.GraphDef(versions=graph_def.versions, library=graph_def.library)
    for node in graph_def.node:
        if node.name in kernels:
            stand_in = light.node.add(name=node.name, op="Placeholder")
            stand_in.attr["dtype"].type = kernels[node.name].dtype
            stand_in.attr["shape"].shape.CopyFrom(kernels[node.name].tensor_shape)
        else:
            light.node.append(node)
            if node.op in _CONVOLUTIONS and origin(node.input[1]) in kernels:
                light.node[-1].input[1] = origin(node.input[1])
    return light, kernels


def restore_kernels(model: ir.Model, kernels: Mapping[str, Any]) -> None:
    """They are inputs of the model, and become weights in the layout that ONNX's convolutions take."""
    graph = model.graph
    for value in [value for value in graph.inputs if producer(name_of(value)) in kernels]:
        graph.inputs.remove(value)
        array = tf.make_ndarray(kernels[producer(name_of(value))])
        while len(users := value.consumers()) == 1 and (moved := _rearranged(users[0], array)) is not None:
            if users[0].outputs[0].is_graph_output():
                break
            users[0].outputs[0].replace_all_uses_with(value)
            discard(users[0])
            array = moved
        value.const_value, value.shape = ir.tensor(array.copy(order="C"), name=value.name), ir.Shape(array.shape)
        graph.register_initializer(value)
    remove_unused(model)


def _rearranged(node: ir.Node, array: Array) -> Array | None:
    if is_op(node, "Transpose"):
        return array.transpose(node.attributes.get_ints("perm"))
    shape = constant_of(node.inputs[1]) if is_op(node, "Reshape") else None
    return None if shape is None or not shape.all() else array.reshape(shape)
