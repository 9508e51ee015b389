"""Which nodes of a lowered model are quantised, and why the other matrix products are not."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import is_op, name_of, remove_unused
from trtkit.precision.halving import convert_to_half
from trtkit.precision.marks import raised_nodes
from trtkit.precision.quantization.grids import GRIDS
from trtkit.precision.quantization.insertion import HALF, Insertion
from trtkit.precision.quantization.layers import PRODUCTS, Layer, residual_of
from trtkit.precision.quantization.opset import raise_opset
from trtkit.precision.quantization.scales import Scale, Verdict, forget, recorded_scales, verdict_on
from trtkit.precision.quantization.support import unbuildable
from trtkit.precision.quantization.trained import trained_peaks, unrounded
from trtkit.precision.upstream import MATRIX_OPS
from trtkit.tensors import Array

if TYPE_CHECKING:
    from trtkit.trt.builder import Builder
    from trtkit.trt.library import TensorRT


class Selection:
    """By node name: `chosen` has the scale of each quantised layer's input, and `in_fp16` the reason for the others."""

    def __init__(
        self, model: ir.Model, precision: str, kept: Collection[str], library: TensorRT | None, builder: Builder | None
    ) -> None:
        self._grid, scales = GRIDS[precision], recorded_scales(model)
        self.in_fp16 = {name: why for name, why in raised_nodes(model, "FP16").items() if name not in kept}
        self.chosen: dict[str, Scale] = {}
        self._skips: dict[str, tuple[str, int, Scale]] = {}
        self._trained: dict[str, Array] = {}
        layers = []
        for node in model.graph:
            if (name := name_of(node)) in kept or name in self.in_fp16 or own_quantization(node):
                continue
            verdict = verdict_on(node) or Verdict()
            scale = scales.get(verdict.tensor or "")
            if (layer := Layer.of(node)) is None:
                if scale is not None and (residual := residual_of(node)):
                    self._skips[name] = name_of(residual[0]), residual[1], scale
                elif is_op(node, *MATRIX_OPS):
                    self.in_fp16[name] = "only a convolution or a product with a constant matrix is quantised"
            elif scale is None:
                self.in_fp16[name] = verdict.reason or "calibration does not see its input, as in a loop or a branch"
            elif verdict.trained and (peaks := trained_peaks(layer)) is None:
                self.in_fp16[name] = "in training its weights were not quantised to a symmetric INT8 range"
            elif not np.isfinite(layer.stored).all():
                self.in_fp16[name] = "its weights hold NaN or Inf"
            else:
                self.chosen[name] = scale
                self._trained |= {name: peaks} if verdict.trained and peaks is not None else {}
                layers.append(layer)
        for layer in unbuildable(layers, precision, library, builder) if library else ():
            self.leave(layer.node, f"this TensorRT cannot build such a {layer.node.op_type} in {precision}")

    def leave(self, node: ir.Node, reason: str) -> None:
        del self.chosen[name_of(node)]
        self.in_fp16[name_of(node)] = reason

    def apply(self, segment: ir.Model, keep: Collection[str]) -> None:
        """To FP16, but for the nodes in `keep`, and then to 8 bits."""
        forget(segment)
        layers = {node: layer for node in segment.graph if node.name in self.chosen and (layer := Layer.of(node))}
        for node, layer in layers.items():
            if node.name in self._trained:
                node.replace_input_with(0, unrounded(layer.source))
        convert_to_half(segment, HALF, keep)
        if not layers:
            return
        insertion, names = Insertion(segment.graph, self._grid), set(map(name_of, layers))
        for node in list(segment.graph):
            if node in layers:
                insertion.quantize_layer(layers[node], self.chosen[name_of(node)], self._trained.get(name_of(node)))
            elif (skip := self._skips.get(name_of(node))) and skip[0] in names:
                insertion.quantize_operand(node, *skip[1:])
        remove_unused(segment)
        raise_opset(segment)


def own_quantization(node: ir.Node) -> str | None:
    """The precision of a product that the model itself feeds from two Q/DQ pairs."""
    sources = [value.producer() if value else None for value in node.inputs[:2]] if is_op(node, *PRODUCTS) else []
    types = {s.inputs[0].dtype if s and is_op(s, "DequantizeLinear") and s.inputs[0] else None for s in sources}
    return next((precision for precision, grid in GRIDS.items() if types == {grid.dtype}), None)
