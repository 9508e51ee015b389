"""The precision of each node of a model, and the rewrite that gives it to a segment."""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx_ir as ir

from trtkit.precision.halving import convert_to_half
from trtkit.precision.islands import with_islands
from trtkit.precision.marks import raised_nodes
from trtkit.precision.policy import keep_in_fp32

if TYPE_CHECKING:
    from trtkit.trt.library import TensorRT

_HALF_TYPES = {"BF16": ir.DataType.BFLOAT16} | dict.fromkeys(("FP16", "INT8", "FP8"), ir.DataType.FLOAT16)


class PrecisionPlan:
    """Made from the whole model once it is lowered and annotated. `library` is the one that will build it, if any.

    Attributes:
        in_fp32: The reason for each node that stays in FP32, by node name.
        in_fp16: The same for each that INT8 or FP8 leaves in FP16.
    """

    def __init__(self, model: ir.Model, precision: str, library: TensorRT | None = None) -> None:
        self.precision, self._half = precision, _HALF_TYPES.get(precision)
        self.in_fp32: dict[str, str] = {}
        if self._half is not None:
            kept = keep_in_fp32(model.graph, narrow_range=self._half == ir.DataType.FLOAT16)
            self.in_fp32 = with_islands(model.graph, kept | raised_nodes(model, "FP32"))
        raised = raised_nodes(model, "FP16") if precision in ("INT8", "FP8") else {}
        self.in_fp16 = {name: reason for name, reason in raised.items() if name not in self.in_fp32}

    def precision_of(self, node: ir.Node) -> str:
        """What a node of the model computes in, if it is in an engine."""
        return "FP32" if node.name in self.in_fp32 else "FP16" if node.name in self.in_fp16 else self.precision

    def apply(self, segment: ir.Model) -> None:
        """Rewrite the model, or a part of it. Its inputs and outputs keep their types."""
        if self._half is not None:
            convert_to_half(segment, self._half, self.in_fp32)
