"""Bring an old model up to the opset that its rewrites need."""

from __future__ import annotations

import onnx
from onnx import version_converter

from trtkit.errors import ConversionError, brief
from trtkit.onnx.ops import OLDEST_OPSET

_REWRITTEN = {"NonMaxSuppression", "NonZero", "Compress", "RoiAlign", "TopK", "If", "Loop"}
_FOR_PRECISION = {"BF16": 13, "INT8": 13, "FP8": 13}  # the first with bfloat16, and with a scale for each channel
_BF16_EVERYWHERE = 22


def with_opset_for(model: onnx.ModelProto, precision: str, *, lower: bool) -> onnx.ModelProto:
    """If only the lowerings want it and ONNX cannot upgrade it, it stays, and the report lists what then stays out."""
    opset = next((entry.version for entry in model.opset_import if entry.domain == ""), OLDEST_OPSET)
    rewritten = lower and not model.functions and any(node.op_type in _REWRITTEN for node in model.graph.node)
    needed = _FOR_PRECISION.get(precision, 0)
    # TensorRT takes BF16 at any opset, but a model that is passed on must be valid.
    valid = _BF16_EVERYWHERE * (precision == "BF16" and not lower and not model.functions)
    if opset >= (wanted := max(needed, OLDEST_OPSET * rewritten, valid)):
        return model
    try:
        return version_converter.convert_version(model, wanted)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        if opset >= needed:
            return model
        raise ConversionError(
            f"{precision} needs opset {needed}, to which ONNX cannot upgrade the model: {brief(error)} Export it again."
        ) from error
