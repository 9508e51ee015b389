"""Fake quantisation. tf2onnx rounds its range and its ties otherwise, into a uint8 form that TensorRT refuses."""

from __future__ import annotations

import numpy as np

from trtkit.tf.corrections.edit import Correction, Edit


def _fake_quant(op: Edit) -> None:
    """The range moves until zero is one of its steps. Halves round up, in float32."""
    stated = (op.attribute("min"), op.attribute("max")) if len(op.inputs) == 1 else (op.constant(1), op.constant(2))
    if any(limit is None for limit in stated):
        return
    low, high = (np.asarray(limit, np.float32) for limit in stated)
    if not (low < high).all():
        return
    first, last = np.float32(op.attribute("narrow_range", 0)), np.float32(2 ** op.attribute("num_bits", 8) - 1)
    step = (high - low) / (last - first)
    zero = np.floor(np.clip(first - low / step, first, last) + 0.5)
    least, most = (first - zero) * step, (last - zero) * step
    shifted = op.Sub(op.Min(op.Max(op.inputs[0], least), most), least)
    # Near a half, it matters that one kernel divides where the others multiply.
    steps = op.Div(shifted, step) if op.node.type.endswith("Vars") else op.Mul(shifted, (last - first) / (high - low))
    op.become("Mul", op.Floor(op.Add(op.Sub(steps, zero - first), 0.5)), step)


CORRECTIONS: dict[str, Correction] = {
    f"FakeQuantWithMinMax{kind}": _fake_quant for kind in ("Args", "Vars", "VarsPerChannel")
}
