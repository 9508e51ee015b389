"""Bring an old model up to the opset in which the rewrites for detectors are written."""

from __future__ import annotations

import contextlib

import onnx
from onnx import version_converter

from trtkit.onnx.ops import OLDEST_OPSET

_REWRITTEN = {"NonMaxSuppression", "NonZero", "Compress", "RoiAlign", "TopK", "If", "Loop"}


def with_opset_for_lowering(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model that ONNX cannot upgrade stays as it is, and the report lists the nodes that then stay out."""
    opset = next((entry.version for entry in model.opset_import if entry.domain == ""), OLDEST_OPSET)
    if opset < OLDEST_OPSET and not model.functions and any(node.op_type in _REWRITTEN for node in model.graph.node):
        with contextlib.suppress(RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
            return version_converter.convert_version(model, OLDEST_OPSET)
    return model
