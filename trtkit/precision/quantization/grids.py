"""The values that INT8 and FP8 can hold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtkit.tensors import Array

_FP16 = np.finfo(np.float16)


@dataclass(frozen=True)
class Grid:
    """`most_error` is the share of a layer's signal that rounding may add. FP8's three bits alone cost 0.04."""

    dtype: ir.DataType
    largest: int
    most_error: float

    def scale_for(self, peak: Array | float) -> Array:
        """A normal FP16 number, since the scale's type sets that of the arithmetic round it."""
        return np.clip(np.divide(peak, self.largest), _FP16.smallest_normal, _FP16.max).astype(np.float16)

    def quantize(self, values: Array, scale: Array) -> Array:
        steps = values / scale.astype(np.float32)
        if self.dtype == ir.DataType.INT8:
            return np.clip(np.rint(steps), -128, 127).astype(np.int8)
        return np.clip(steps, -self.largest, self.largest).astype(self.dtype.numpy())

    def rounded(self, values: Array, scale: Array) -> Array:
        return self.quantize(values, scale).astype(np.float32) * scale.astype(np.float32)


GRIDS = {"INT8": Grid(ir.DataType.INT8, 127, 0.04), "FP8": Grid(ir.DataType.FLOAT8E4M3FN, 448, 0.08)}
