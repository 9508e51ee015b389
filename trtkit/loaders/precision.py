"""The loader that gives a model in a lower precision, as ONNX."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from trtkit.errors import ConversionError, ShapeError, listing
from trtkit.loaders.onnx import resolve_model
from trtkit.loaders.preparing import Preparing, inputs_of
from trtkit.tensors import TensorSpec

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True, eq=False, repr=False)
class ConvertPrecision(Preparing["onnx.ModelProto"]):
    """A model with the casts and Q/DQ pairs that `CreateTrtGraph` would give it, whose options it shares."""

    def _load(self) -> onnx.ModelProto:
        import onnx

        from trtkit.folding.fold import fold_constants
        from trtkit.folding.propagate import Propagation
        from trtkit.onnx.editing import name_of
        from trtkit.onnx.packing import pack
        from trtkit.precision.plan import PrecisionPlan

        inputs = inputs_of(source := resolve_model(self.model, "ConvertPrecision"))
        if unranked := [name for name, spec in inputs.items() if spec.shape is None]:
            if (feed := next(self._feeds(inputs), None)) is None:
                raise ShapeError(f"The model states no rank for {listing(unranked)}. Pass data=.")
            inputs |= {name: TensorSpec(inputs[name].dtype, (None,) * feed[name].ndim) for name in unranked}
        shapes = {name: spec.shape or () for name, spec in inputs.items()}
        model = self._editable(
            source, {name: len(shape) for name, shape in shapes.items()}, for_engines=False, lower=True
        )
        self._mark(model, inputs)
        stated = {name_of(value): value.shape for value in (*model.graph.inputs, *model.graph.outputs)}
        fold_constants(Propagation(model), shapes)
        PrecisionPlan(model, self.precision).apply(model)
        for value in (*model.graph.inputs, *model.graph.outputs):
            value.shape = stated[name_of(value)] or value.shape  # with the names of its sizes
        if (packed := pack(model)).weights is not None:
            raise ConversionError("ConvertPrecision gives at most 1 GB of weights. Pass precision= to CreateTrtGraph.")
        return onnx.ModelProto.FromString(packed.content)
