"""Move models between ONNX's protobuf, onnx-ir and `PackedModel`, without copying large weights into memory."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from trtkit.errors import ConversionError
from trtkit.mapped import WEIGHTS_FILE, Blob, PackedModel, spill
from trtkit.onnx.external import FEWEST_OUTSIDE, byte_size, content_of, entries, is_external, mapped_weights
from trtkit.tensors import Array

_MOST_COPIED = 1 << 30  # a model is copied a few times on its way, so weights leave it well before they must
_ALIGNMENT = 64


class Parted(NamedTuple):
    """A protobuf, and the bytes of those of its initializers that it marks as external."""

    proto: onnx.ModelProto
    weights: Mapping[str, Array]

    @classmethod
    def of(cls, model: onnx.ModelProto | PackedModel) -> Parted:
        if isinstance(model, PackedModel):
            proto = onnx.ModelProto.FromString(model.content)
            external = filter(is_external, proto.graph.initializer)
            return cls(proto, {} if model.weights is None else {t.name: content_of(t, model.weights) for t in external})
        parted = cls(model, mapped_weights(model))
        inline = sum(byte_size(tensor) for tensor in model.graph.initializer if not is_external(tensor))
        return parted if inline <= _MOST_COPIED else cls.of(pack(parted.to_ir()))

    def to_ir(self) -> ir.Model:
        """It shares the protobuf's tensors, and renaming one writes through to it."""
        model = ir.from_proto(self.proto)
        for name, content in self.weights.items():
            _set_content(model.graph.initializers[name], content)
        return model


def pack(model: ir.Model | onnx.ModelProto) -> PackedModel:
    if isinstance(model, onnx.ModelProto):
        parted = Parted.of(model)
        return pack(parted.to_ir()) if parted.weights else PackedModel(_serialize(model))
    if not (large := _large_weights(model)):
        return PackedModel(_serialize(ir.to_proto(model)))
    light, (weights, starts) = model.clone(), _spilled(large)
    for name, tensor in large.items():
        shape = ir.Shape(tensor.shape.numpy())
        outside = ir.ExternalTensor(WEIGHTS_FILE, starts[name], tensor.nbytes, tensor.dtype, shape=shape, name=name)
        light.graph.initializers[name].const_value = outside
    return PackedModel(_serialize(ir.to_proto(light)), weights)


def offload_weights(model: ir.Model) -> None:
    """Move those of a large model to a file, since rewrites leave theirs in memory, which the builder needs."""
    if large := _large_weights(model):
        weights, starts = _spilled(large)
        while large:
            name, tensor = large.popitem()
            _set_content(model.graph.initializers[name], weights[starts[name] :][: tensor.nbytes])
        gc.collect()


def _large_weights(model: ir.Model) -> dict[str, ir.TensorProtocol]:
    """Empty, unless together they are more than a packed model keeps inline."""
    tensors = {name: v.const_value for name, v in model.graph.initializers.items() if v.const_value is not None}
    large = {name: t for name, t in tensors.items() if t.dtype != ir.DataType.STRING and t.nbytes >= FEWEST_OUTSIDE}
    return large if sum(tensor.nbytes for tensor in large.values()) > _MOST_COPIED else {}


def _spilled(tensors: Mapping[str, ir.TensorProtocol]) -> tuple[Array, dict[str, int]]:
    """Their bytes in one file, and where each begins."""
    starts = {}

    def laid_out() -> Iterator[Blob]:
        start = 0
        for name, tensor in tensors.items():
            starts[name] = start
            yield tensor.tobytes() if tensor.dtype.bitwidth < 8 else tensor.numpy().ravel().view(np.uint8)
            yield (padding := bytes(-tensor.nbytes % _ALIGNMENT))
            start += tensor.nbytes + len(padding)

    return spill(laid_out()), starts


def _set_content(value: ir.Value, content: Array) -> None:
    assert value.const_value is not None
    dtype, shape = value.const_value.dtype, value.const_value.shape.numpy()
    if dtype.bitwidth < 8:
        value.const_value = ir.PackedTensor(content, dtype, shape=shape, name=value.name)
    else:
        value.const_value = ir.Tensor(content.view(dtype.numpy()).reshape(shape), dtype, name=value.name)


def unpack(model: PackedModel) -> ir.Model:
    return Parted.of(model).to_ir()


def places(model: PackedModel) -> dict[str, tuple[int, int]]:
    """Where each external weight begins, and its size."""
    tensors = () if model.weights is None else onnx.ModelProto.FromString(model.content).graph.initializer
    return {t.name: (int(entries(t)["offset"]), byte_size(t)) for t in tensors if is_external(t)}


def _serialize(model: onnx.ModelProto) -> bytes:
    try:
        return model.SerializeToString(deterministic=True)
    except (EncodeError, ValueError) as error:
        raise ConversionError(
            "The model is above 2 GB even without its initializers. Move its large constants to the main graph's."
        ) from error
