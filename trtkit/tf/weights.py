"""Keep a graph's weights beside it on the way to ONNX, since Grappler and tf2onnx copy a graph many times over."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trtkit.tf.graph import producer
from trtkit.tf.runtime import tf

_PRODUCTS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul"}


def without_weights(graph_def: Any) -> tuple[Any, dict[str, Any]]:
    """A copy in which each constant that only products read is a placeholder, and those constants' nodes."""
    nodes = {node.name: node for node in graph_def.node}

    def origin(tensor: str) -> str:
        while (node := nodes[producer(tensor)]).op == "Identity" and len(node.input) == 1:
            tensor = node.input[0]
        return producer(tensor)

    uses = [
        (origin(t), node.op in _PRODUCTS and index == 1)
        for node in graph_def.node
        if node.op != "Identity"
        for index, t in enumerate(node.input)
        if t[0] != "^"
    ]
    candidates = {name for name, by_product in uses if by_product} - {
        name for name, by_product in uses if not by_product
    }
    weights = {
        n: nodes[n] for n in candidates if nodes[n].op == "Const" and nodes[n].attr["value"].tensor.tensor_content
    }

    light = tf.compat.v1.GraphDef(versions=graph_def.versions, library=graph_def.library)
    for node in graph_def.node:
        if node.name in weights:
            stand_in = light.node.add(name=node.name, op="Placeholder", input=node.input)
            stand_in.attr["dtype"].type = node.attr["dtype"].type
            stand_in.attr["shape"].shape.CopyFrom(node.attr["value"].tensor.tensor_shape)
        else:
            light.node.append(node)
            if node.op in _PRODUCTS and origin(node.input[1]) in weights:
                light.node[-1].input[1] = origin(node.input[1])
    return light, weights


def restore_as_empty(graph_def: Any, weights: Mapping[str, Any]) -> dict[str, bytes]:
    """Turn the placeholders into constants with no content, as tf2onnx takes them, and give the contents by name."""
    contents = {}
    for node in graph_def.node:
        if node.name in weights:
            tensor = weights[node.name].attr["value"].tensor
            node.op, contents[node.name] = "Const", tensor.tensor_content
            del node.attr["shape"]
            node.attr["value"].tensor.dtype = tensor.dtype
            node.attr["value"].tensor.tensor_shape.CopyFrom(tensor.tensor_shape)
    return contents
