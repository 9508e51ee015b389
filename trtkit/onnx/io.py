"""Read and write ONNX files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import external_data_helper

from trtkit.errors import ConversionError, FileError, brief
from trtkit.files import ONNX_MODEL, read_bytes, wrong_file
from trtkit.tensors import TensorSpec
from trtkit.watch import watch_path


def read_onnx(path: Path, external_data_dir: Path | None) -> onnx.ModelProto:
    watch_path(path)
    try:
        model = onnx.ModelProto.FromString(read_bytes(path, ONNX_MODEL))
    except DecodeError as error:
        raise wrong_file(path, ONNX_MODEL, "it does not parse") from error
    # The opsets are stored after the graph, so a file cut short has none.
    if not (model.ir_version and model.graph.output and model.opset_import):
        raise wrong_file(path, ONNX_MODEL, "it lacks a graph with outputs, or its opsets")

    folder = external_data_dir or path.parent
    external = filter(external_data_helper.uses_external_data, _tensors(model.graph))
    for location in {external_data_helper.ExternalDataInfo(tensor).location for tensor in external}:
        watch_path(folder / location)
    try:
        external_data_helper.load_external_data_for_model(model, str(folder))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise FileError(
            f"Cannot read the weights that {str(path)!r} keeps in other files: {brief(error)} "
            "Put whole copies beside the model, or name their folder with external_data_dir=."
        ) from error
    return model


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def check_weights_loaded(model: onnx.ModelProto) -> None:
    if any(map(external_data_helper.uses_external_data, _tensors(model.graph))):
        raise ConversionError("The ONNX model's weights are still in other files. Load it with LoadOnnx.")


def serialize(model: onnx.ModelProto) -> bytes:
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise ConversionError("The model is above 2 GB, the most that trtkit takes. Split it in two.") from error


def declared_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        return TensorSpec(np.dtype(object), None)  # a sequence, a map, or no stated type
    sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return TensorSpec(dtype, tuple(sizes) if tensor.HasField("shape") else None)


def declared_ends(model: onnx.ModelProto) -> tuple[dict[str, TensorSpec], dict[str, TensorSpec]]:
    """The inputs that need feeding and the outputs, by their names in the model."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = {value.name: declared_spec(value) for value in model.graph.input if value.name not in weights}
    return inputs, {value.name: declared_spec(value) for value in model.graph.output}
