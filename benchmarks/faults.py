"""Faults of the kind that a broken export has, planted at seeded places in any ONNX model."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

Results = list[dict[str, np.ndarray]]

_BIAS_OPERANDS = {"Conv": [2], "Gemm": [2], "LayerNormalization": [2], "BatchNormalization": [2], "Add": [0, 1]}


class Fault(NamedTuple):
    kind: str
    place: str
    model: onnx.ModelProto


def faulty_models(model: onnx.ModelProto, places: int, seed: int = 0) -> Iterator[Fault]:
    """Copies with one fault each. Places are drawn evenly, whether or not a fault there would matter."""
    random = np.random.default_rng(seed)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer if tensor.data_type == tensor.FLOAT}
    axes = _channel_axes(model.graph, tensors)

    def drawn(names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
        for index in random.permutation(len(names))[:places]:
            yield names[index], numpy_helper.to_array(tensors[names[index]])

    for image in model.graph.input:
        sizes = [size.dim_value for size in image.type.tensor_type.shape.dim]
        for pair in itertools.combinations(range(3), 2) if len(sizes) == 4 and 3 in sizes[1:] else ():
            faulty = _with_input_reordered(model, image.name, sizes.index(3, 1), _swap(3, *pair))
            yield Fault("colours", f"{image.name} {list(pair)}", faulty)
    for name, weight in drawn([name for name, axis in axes.items() if tensors[name].dims[axis] > 1]):
        size = weight.shape[axes[name]]
        pair = random.choice(size, 2, replace=False).tolist()
        yield Fault("channel", f"{name} {pair}", _with_tensor(model, name, weight.take(_swap(size, *pair), axes[name])))
    for name, weight in drawn(list(axes)):
        yield Fault("weight", name, _with_tensor(model, name, random.permutation(weight.ravel()).reshape(weight.shape)))
    for name, bias in drawn(_biases(model.graph, tensors)):
        yield Fault("bias", name, _with_tensor(model, name, np.zeros_like(bias)))


def made_tiny(results: Results, reference: Results) -> Results:
    """Scaled by what brings the largest value of each of the reference's outputs to 1e-6."""
    scales = {name: 1e-6 / max(float(np.abs(each[name]).max()) for each in reference) for name in reference[0]}
    return [{name: array * scales[name] for name, array in outputs.items()} for outputs in results]


def all_wrong(results: Results) -> dict[str, Results]:
    """Answers that are no larger than the right ones, so that a fixed absolute tolerance would pass them."""
    factors = {"zeros": 0, "negated": -1, "halved": 0.5}
    wrong = {
        how: [{name: array * factor for name, array in outputs.items()} for outputs in results]
        for how, factor in factors.items()
    }
    return wrong | {"another feed's": results[1:] + results[:1]}


def _channel_axes(graph: onnx.GraphProto, tensors: dict[str, onnx.TensorProto]) -> dict[str, int]:
    """The axis of the output channels, for each weight of a convolution or a matrix product."""
    transposed = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Transpose"}
    axes = {}
    for node in graph.node:
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            name = transposed.get(node.input[1], node.input[1])
            first = node.op_type == "Conv" or any(option.name == "transB" and option.i for option in node.attribute)
            if name in tensors:
                axes[name] = 0 if first != (node.input[1] in transposed) else -1
    return axes


def _biases(graph: onnx.GraphProto, tensors: dict[str, onnx.TensorProto]) -> list[str]:
    """Vectors that are added and are not all zero. A scalar counts only as a layer's own operand, unlike an epsilon."""
    names = []
    for node in graph.node:
        for index, name in enumerate(node.input):
            if index in _BIAS_OPERANDS.get(node.op_type, ()) and name in tensors:
                bias = numpy_helper.to_array(tensors[name])
                if bias.any() and (node.op_type != "Add" or bias.squeeze().ndim == 1):
                    names.append(name)
    return list(dict.fromkeys(names))


def _swap(size: int, first: int, second: int) -> np.ndarray:
    order = np.arange(size)
    order[[first, second]] = second, first
    return order


def _with_tensor(model: onnx.ModelProto, name: str, array: np.ndarray) -> onnx.ModelProto:
    faulty = onnx.ModelProto()
    faulty.CopyFrom(model)
    tensor = next(tensor for tensor in faulty.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(array, name))
    return faulty


def _with_input_reordered(model: onnx.ModelProto, name: str, axis: int, order: np.ndarray) -> onnx.ModelProto:
    faulty = onnx.ModelProto()
    faulty.CopyFrom(model)
    for node in faulty.graph.node:
        node.input[:] = [f"{name}/reordered" if operand == name else operand for operand in node.input]
    faulty.graph.initializer.append(numpy_helper.from_array(order, f"{name}/order"))
    faulty.graph.node.insert(0, helper.make_node("Gather", [name, f"{name}/order"], [f"{name}/reordered"], axis=axis))
    return faulty
