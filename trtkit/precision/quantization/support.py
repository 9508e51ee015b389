"""Ask TensorRT's builder which kinds of layer it can quantise."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from trtkit.mapped import PackedModel
from trtkit.onnx.packing import pack
from trtkit.precision.quantization.grids import GRIDS
from trtkit.precision.quantization.insertion import HALF, Insertion
from trtkit.precision.quantization.layers import Layer
from trtkit.precision.quantization.opset import IR_VERSION, OPSET
from trtkit.precision.quantization.scales import Scale
from trtkit.trt.builder import Builder
from trtkit.trt.library import TensorRT
from trtkit.trt.protocol import Refusal, Request

_ALIGNMENT = 16  # of channels, which tensor cores may insist on
_builds: dict[tuple[object, ...], bool] = {}


def unbuildable(layers: Iterable[Layer], precision: str, library: TensorRT, builder: Builder | None) -> list[Layer]:
    """One layer of each kind is built, once in a process."""
    kinds = [((library, precision, *_kind(layer)), layer) for layer in layers]
    with contextlib.ExitStack() as stack:
        for kind, layer in kinds:
            if kind not in _builds:
                builder = builder or stack.enter_context(Builder(library))
                _builds[kind] = not isinstance(builder.build(_alone(layer, precision), Request(tf32=True)), Refusal)
    return [layer for kind, layer in kinds if not _builds[kind]]


def _kind(layer: Layer) -> tuple[object, ...]:
    shape = layer.stored.shape
    dilated = max(layer.node.attributes.get_ints("dilations", (1,))) > 1
    aligned = (size % _ALIGNMENT == 0 for size in shape[:2])
    return layer.node.op_type, len(shape), layer.groups > 1, shape[1] == 1, dilated, *aligned


def _alone(layer: Layer, precision: str) -> PackedModel:
    like, shape = layer.node, layer.stored.shape
    dilation = max(like.attributes.get_ints("dilations", (1,)))
    sides = [size * dilation + _ALIGNMENT for size in shape[2:]]
    source = ir.val("x", HALF, [2, shape[1 - layer.output_axis] * layer.groups, *sides])
    attributes = {name: value for name, value in like.attributes.items() if name != "output_shape"}
    node = ir.node(like.op_type, [source, None], attributes, outputs=[ir.val("y", HALF)], name="layer")
    graph = ir.Graph([source], node.outputs, nodes=[node], opset_imports={"": OPSET}, name="layer")
    weights = np.random.default_rng(0).random(shape, np.float32)
    Insertion(graph, GRIDS[precision]).quantize_layer(Layer(node, source, weights), Scale(0.125))
    return pack(ir.Model(graph, ir_version=IR_VERSION))
