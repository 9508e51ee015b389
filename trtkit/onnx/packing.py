"""Move models between ONNX's protobuf, onnx-ir and `PackedModel`, without copying large weights into memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from trtkit.errors import ConversionError
from trtkit.mapped import WEIGHTS_FILE, PackedModel, spill
from trtkit.onnx.external import FEWEST_OUTSIDE, byte_size, content_of, entries, is_external, mapped_weights
from trtkit.tensors import Array

_MOST_INLINE = 1 << 30  # a model is copied a few times on its way, so weights leave it well before they must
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
        return parted if inline <= _MOST_INLINE else cls.of(pack(parted.to_ir()))

    def to_ir(self) -> ir.Model:
        """It shares the protobuf's tensors, and renaming one writes through to it."""
        model = ir.from_proto(self.proto)
        for name, content in self.weights.items():
            value = model.graph.initializers[name]
            assert value.const_value is not None
            dtype, shape = value.const_value.dtype, value.const_value.shape.numpy()
            if dtype.bitwidth < 8:
                value.const_value = ir.PackedTensor(content, dtype, shape=shape, name=name)
            else:
                value.const_value = ir.Tensor(content.view(dtype.numpy()).reshape(shape), dtype, name=name)
        return model


def pack(model: ir.Model | onnx.ModelProto) -> PackedModel:
    if isinstance(model, onnx.ModelProto):
        parted = Parted.of(model)
        return pack(parted.to_ir()) if parted.weights else PackedModel(_serialize(model))
    tensors = {
        name: value.const_value for name, value in model.graph.initializers.items() if value.const_value is not None
    }
    large = {name: t for name, t in tensors.items() if t.dtype != ir.DataType.STRING and t.nbytes >= FEWEST_OUTSIDE}
    if sum(tensor.nbytes for tensor in large.values()) <= _MOST_INLINE:
        return PackedModel(_serialize(ir.to_proto(model)))
    light = model.clone()

    def laid_out() -> Iterator[bytes | Array]:
        start = 0
        for name, tensor in large.items():
            shape = ir.Shape(tensor.shape.numpy())
            outside = ir.ExternalTensor(WEIGHTS_FILE, start, tensor.nbytes, tensor.dtype, shape=shape, name=name)
            light.graph.initializers[name].const_value = outside
            yield tensor.tobytes() if tensor.dtype.bitwidth < 8 else tensor.numpy().ravel().view(np.uint8)
            yield (padding := bytes(-tensor.nbytes % _ALIGNMENT))
            start += tensor.nbytes + len(padding)

    weights = spill(laid_out())
    return PackedModel(_serialize(ir.to_proto(light)), weights)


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
