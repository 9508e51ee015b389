"""The types and shapes that a converted graph promises for its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from trtkit.graph.bounds import TensorBounds
from trtkit.onnx.editing import name_of
from trtkit.onnx.io import declared_spec
from trtkit.tensors import TensorSpec
from trtkit.trimming import Trimming

_Sizes = tuple[int | None, ...] | None


def stated_specs(model: ir.Model) -> dict[str, TensorSpec]:
    return {name_of(value): _spec(value) for value in model.graph.outputs}


def output_specs(
    model: ir.Model, declared: Mapping[str, TensorSpec], bounds: TensorBounds, trimming: Trimming
) -> dict[str, TensorSpec]:
    """What is inferred; and where that is open, what the source declared."""
    specs = {}
    for value in model.graph.outputs:
        if (name := name_of(value)) not in trimming.scalars:
            spec, trimmed = _spec(value), trimming.lengths.get(name, {})
            shape = spec.shape
            if shape is None or None in shape:
                shape = _completed(shape, declared[name].shape, [_spec(v).shape for v in bounds.at_corners(value)])
            shape = shape and tuple(None if axis in trimmed else size for axis, size in enumerate(shape))
            specs[name] = TensorSpec(spec.dtype, shape)
    return specs


def _spec(value: ir.Value) -> TensorSpec:
    return declared_spec(ir.serde.serialize_value(value))


def _completed(inferred: _Sizes, declared: _Sizes, at_corners: Sequence[_Sizes]) -> _Sizes:
    """A declaration may be stale, such as a batch of 1 from tracing, so each corner of the plan can refute it."""
    known = [shape for shape in (inferred, *at_corners) if shape is not None]
    # Some exporters write an empty shape for one that they do not know.
    if not declared or any(len(shape) != len(declared) for shape in known):
        return inferred
    corners = [shape for shape in at_corners if shape is not None]
    kept = [
        size if all(shape[axis] in (size, None) for shape in corners) else None for axis, size in enumerate(declared)
    ]
    return tuple(size if own is None else own for own, size in zip(inferred or kept, kept, strict=True))
