"""Read and write ONNX files."""

from __future__ import annotations

import glob
from pathlib import Path

import numpy as np
import onnx
import xxhash
from google.protobuf.message import DecodeError

from trtkit.errors import FileError
from trtkit.files import atomic_write, write_large
from trtkit.mapped import PackedModel, blocks
from trtkit.onnx.external import MOST_INLINE, all_tensors, byte_size, entries, is_external, load_weights, point
from trtkit.onnx.packing import pack
from trtkit.recognition import ONNX_MODEL, read_bytes, wrong_file
from trtkit.tensors import TensorSpec
from trtkit.watch import watch_path

_MOST_LEVELS = 31  # Protocol Buffers parses messages 100 deep, and a level takes three


def read_onnx(path: Path, external_data_dir: Path | None) -> onnx.ModelProto:
    watch_path(path)
    try:
        model = onnx.ModelProto.FromString(read_bytes(path, ONNX_MODEL))
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise FileError(
                f"Cannot load {str(path)!r}: its branches or loops lie inside one another more than {_MOST_LEVELS} "
                "deep, which Protocol Buffers cannot parse. Export it with fewer levels."
            ) from error
        raise wrong_file(path, ONNX_MODEL, "it does not parse") from error
    # The opsets are stored after the graph, so a file cut short has none.
    if not (model.ir_version and model.graph.output and model.opset_import):
        raise wrong_file(path, ONNX_MODEL, "it lacks a graph with outputs, or its opsets")

    load_weights(model, path, external_data_dir or path.parent)
    return model


def write_onnx(model: onnx.ModelProto, path: Path) -> None:
    """Weights that do not fit go to a file beside it, named by its content so that an earlier model stays whole."""
    fits = not any(map(is_external, model.graph.initializer)) and sum(map(byte_size, all_tensors(model))) <= MOST_INLINE
    packed = PackedModel(model.SerializeToString()) if fits else pack(model)
    content, earlier = packed.content, set(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 16}.data"))
    if packed.weights is not None:
        digest = xxhash.xxh3_64()
        for block in blocks(packed.weights):
            digest.update(block)
        data, light = path.with_name(f"{path.name}.{digest.hexdigest()}.data"), onnx.ModelProto.FromString(content)
        for tensor in filter(is_external, light.graph.initializer):
            point(tensor, **entries(tensor) | {"location": data.name})
        write_large(data, blocks(packed.weights), packed.weights.size)
        content, earlier = light.SerializeToString(), earlier - {data}
    with atomic_write(path) as file:
        file.write(content)
    for data in earlier:
        data.unlink(missing_ok=True)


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
