"""The precision of each node of a model, and the rewrite that gives it to a segment."""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx_ir as ir

from trtkit.onnx.editing import name_of
from trtkit.precision.halving import HALVES, convert_to_half
from trtkit.precision.islands import with_islands
from trtkit.precision.marks import out_of_range_nodes, raised_nodes
from trtkit.precision.policy import keep_in_fp32
from trtkit.precision.quantization.grids import GRIDS
from trtkit.precision.quantization.selection import Selection, own_quantization

if TYPE_CHECKING:
    from trtkit.trt.builder import Builder
    from trtkit.trt.library import TensorRT


class PrecisionPlan:
    """Made from the whole model once it is lowered and annotated. `library` is the one that will build it, if any.

    It is asked what it can quantise, through `builder` if one is running.

    Attributes:
        in_fp32: The reason for each node that stays in FP32, by node name.
        in_fp16: The same for each that INT8 or FP8 leaves in FP16: matrix products, and what is marked so.
    """

    def __init__(
        self, model: ir.Model, precision: str, library: TensorRT | None = None, builder: Builder | None = None
    ) -> None:
        self.precision, self._base = precision, "FP16" if precision in GRIDS else precision
        # A cast between such a node and its DequantizeLinear would hide the quantisation from TensorRT.
        self._own = {name_of(node): own for node in model.graph if (own := own_quantization(node))}
        self.in_fp32: dict[str, str] = {}
        if self._base in HALVES:
            kept = keep_in_fp32(model.graph, narrow_range=self._base == "FP16")
            self.in_fp32 = with_islands(model.graph, kept | out_of_range_nodes(model))
            self.in_fp32 |= raised_nodes(model, "FP32")  # just those that were asked for
        self._selection = Selection(model, precision, self.in_fp32, library, builder) if precision in GRIDS else None
        self.in_fp16 = self._selection.in_fp16 if self._selection else {}

    def precision_of(self, node: ir.Node) -> str:
        """What a node of the model computes in, if it is in an engine."""
        if self.quantizes(node):
            return self.precision
        usual = "FP32" if node.name in self.in_fp32 else self._base
        stated = next((name for name, dtype in HALVES.items() if node.outputs[0].dtype == dtype), usual)
        return self._own.get(name_of(node), stated)

    def quantizes(self, node: ir.Node) -> bool:
        return self._selection is not None and node.name in self._selection.chosen

    def leave_in_fp16(self, node: ir.Node, reason: str) -> None:
        """For a node that it `quantizes`."""
        assert self._selection is not None
        self._selection.leave(node, reason)

    def apply(self, segment: ir.Model) -> None:
        """Rewrite the model, or a part of it. Its inputs and outputs keep their types."""
        keep = self.in_fp32.keys() | self._own.keys()
        if self._selection is not None:
            self._selection.apply(segment, keep)
        elif self._base in HALVES:
            convert_to_half(segment, HALVES[self._base], keep)
