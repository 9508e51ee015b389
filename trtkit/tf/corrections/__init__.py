"""Stand in for tf2onnx where it gets an op wrong or lacks it. `trtkit.tf.distrust` has what cannot be corrected."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from trtkit.tf.corrections import (
    arithmetic,
    detection,
    einsum,
    functions,
    indexing,
    quantization,
    resizing,
    spectra,
    windows,
)
from trtkit.tf.corrections.edit import Correction, Edit, tf2onnx

__all__ = ["correct_attributes", "correct_ops", "tf2onnx"]

_CORRECTIONS: dict[str, Correction] = {
    op: correction
    for family in (arithmetic, detection, einsum, functions, indexing, quantization, resizing, spectra, windows)
    for op, correction in family.CORRECTIONS.items()
}


def correct_ops(graph: Any, nodes: list[Any]) -> list[Any]:
    """A tf2onnx rewriter, which runs after its own rewriters and before its translation."""
    for node in list(nodes):
        if node.type == "ThresholdedRelu":
            functions.unfuse_threshold(Edit(graph, node))
        elif node.type in _CORRECTIONS and not node.skip_conversion:
            _CORRECTIONS[node.type](Edit(graph, node))
    return graph.get_nodes()


def correct_attributes(model: ir.Model) -> None:
    """After the translation, on nodes that know their origins."""
    for node in model.graph.all_nodes():
        indexing.sum_repeated_updates(node)
        windows.extend_transposed_output(node)
