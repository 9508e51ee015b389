"""The parts of a real FFT, as matrix products. tf2onnx has only the magnitude, and only for some shapes."""

from __future__ import annotations

import numpy as np

from trtkit.tf.corrections.edit import Correction, Edit


def _part_of_spectrum(op: Edit) -> None:
    source = op.node.inputs[0]
    if source is None or source.type != "RFFT" or source.graph is not op.graph:
        return
    if (stated := Edit(op.graph, source).constant(1)) is None:
        return
    length, dtype = stated.item(), op.dtype(source.input[0])
    signal = op.Slice(source.input[0], [0], [length], [-1])
    turns = np.outer(np.arange(length), np.arange(length // 2 + 1)) % length
    roots = np.exp(-2j * np.pi * np.arange(length) / length)
    waves = {"Real": [roots.real], "Imag": [roots.imag], "ComplexAbs": [roots.real, roots.imag]}[op.node.type]
    parts = [op.MatMul(signal, wave.astype(dtype)[turns]) for wave in waves]
    op.finish(parts[0] if len(parts) == 1 else op.Sqrt(op.Add(*(op.Mul(part, part) for part in parts))))


CORRECTIONS: dict[str, Correction] = dict.fromkeys(("ComplexAbs", "Real", "Imag"), _part_of_spectrum)
