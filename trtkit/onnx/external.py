"""Weights that an ONNX model keeps outside its protobuf."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir

from trtkit.errors import ConversionError, FileError, brief
from trtkit.mapped import map_file
from trtkit.tensors import Array
from trtkit.watch import watch_path

# The most bytes that LoadOnnx puts into a protobuf, and the fewest of a weight that it then leaves outside.
MOST_INLINE, FEWEST_OUTSIDE = 2**31 - 2**26, 1 << 16
_FOLDER = "basepath"  # ONNX's own key for where a location starts


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def byte_size(tensor: onnx.TensorProto) -> int:
    dtype = ir.DataType(tensor.data_type)
    return 0 if dtype in (dtype.STRING, dtype.UNDEFINED) else -(-math.prod(tensor.dims) * dtype.bitwidth // 8)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for holder in (model.graph, *model.functions):
        yield from _tensors_in(holder.node)


def _tensors_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from attribute.g.initializer
            yield from _tensors_in(attribute.g.node)


def entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def point(tensor: onnx.TensorProto, **place: object) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))


def content_of(tensor: onnx.TensorProto, file: Array) -> Array:
    start, size = int(entries(tensor).get("offset", 0)), byte_size(tensor)
    if not 0 <= start <= file.size - size or int(entries(tensor).get("length", size)) != size:
        raise ValueError(f"{entries(tensor)['location']!r} does not hold the {size} bytes of {tensor.name!r}")
    return file[start : start + size]


class _Files(dict[Path, Array]):
    def __missing__(self, path: Path) -> Array:
        watch_path(path)
        with path.open("rb") as file:
            self[path] = map_file(file)
        return self[path]


def load_weights(model: onnx.ModelProto, path: Path, folder: Path) -> None:
    """Read them into the model. If they do not fit a protobuf, the large ones get their files' full paths instead."""
    external, files = list(filter(is_external, all_tensors(model))), _Files()
    fits = not external or sum(map(byte_size, all_tensors(model))) <= MOST_INLINE
    main = sum(map(is_external, model.graph.initializer))
    try:
        for index, tensor in enumerate(external):
            location = entries(tensor)["location"]
            # A hub's cache links both the model and its weights into one other folder.
            file = (folder / location).resolve()
            if not any(file.is_relative_to(root) for root in (folder.resolve(), path.resolve().parent)):
                raise ValueError(f"{location!r} lies outside the model's folder")
            content = content_of(tensor, files[file])
            if fits or index >= main or content.size < FEWEST_OUTSIDE:
                del tensor.external_data[:]
                tensor.data_location, tensor.raw_data = onnx.TensorProto.DEFAULT, content.tobytes()
            else:
                point(tensor, **entries(tensor) | {"location": file.name, _FOLDER: file.parent})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FileError(
            f"Cannot read the weights that {str(path)!r} keeps in other files: {brief(error)}. "
            "Put whole copies beside the model, or name their folder with external_data_dir=."
        ) from error


def mapped_weights(model: onnx.ModelProto) -> Mapping[str, Array]:
    """The bytes of the weights that `load_weights` left in their files."""
    files, weights = _Files(), {}
    for tensor in filter(is_external, all_tensors(model)):
        if _FOLDER not in (place := entries(tensor)):
            raise ConversionError("The ONNX model's weights are still in other files. Load it with LoadOnnx.")
        try:
            weights[tensor.name] = content_of(tensor, files[Path(place[_FOLDER], place["location"])])
        except (OSError, ValueError) as error:
            raise FileError(f"Cannot read the model's weights any more: {brief(error)}. Load it again.") from error
    return weights
