"""The conversion that a search repeats on changed forms of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from trtkit.graph.archive import Saved
from trtkit.loaders.conversion import CreateTrtGraph, check_option_names
from trtkit.precision.names import QUANTISED
from trtkit.tensors import Arrays, ShapeRange, TensorSpec, by_public_name, check_input_names
from trtkit.trt.library import find_tensorrt

if TYPE_CHECKING:
    import onnx_ir as ir


@dataclass(frozen=True, eq=False, repr=False)
class Variant(CreateTrtGraph):
    """`CreateTrtGraph`, under a search's control.

    Args:
        raised: A precision and a reason for source nodes, by their exact names.
        measure: Whether `data` may keep nodes in FP32 where it is not needed for calibration.
    """

    _: KW_ONLY
    raised: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    measure: bool = False

    def rehearsal(self, source: Any) -> tuple[Saved, ir.Model]:
        """A dry run, and the model as that leaves it: lowered and annotated."""
        self._set(_models=(models := list[Any]()))
        return self._convert(find_tensorrt(), source, dry_run=True), models.pop()

    def _mark(self, model: ir.Model, inputs: Mapping[str, TensorSpec]) -> None:
        raise_by_name(model, self.raised)
        marker = self if self.measure or self.precision in QUANTISED else replace(self, data=None)
        CreateTrtGraph._mark(marker, model, inputs)
        vars(self).pop("_models", []).append(model)


def raise_by_name(model: ir.Model, raised: Mapping[str, tuple[str, str]]) -> None:
    from trtkit.onnx.origins import chief_origin
    from trtkit.precision.marks import raise_node

    for node in model.graph.all_nodes() if raised else ():
        if (name := chief_origin(node).name) in raised:
            raise_node(node, *raised[name])


def options_of(loader: CreateTrtGraph) -> dict[str, Any]:
    return {option.name: getattr(loader, option.name) for option in fields(CreateTrtGraph) if option.init}


def check_options(model: Any, data: Any, options: Mapping[str, Any]) -> CreateTrtGraph:
    check_option_names(options)
    return CreateTrtGraph(model, data=data, **options)


def check_shape_names(options: Mapping[str, Any], feed: Arrays) -> None:
    """`shapes_for` passes over those of other inputs, since a cut model has lost some."""
    check_input_names(by_public_name(options.get("input_shapes") or {}, "input_shapes"), feed, "input_shapes")


def shapes_for(feeds: Sequence[Arrays], stated: Mapping[str, Any] | None) -> dict[str, Any]:
    """`input_shapes` for the inputs that these feeds have."""
    seen = [{name: array.shape for name, array in feed.items()} for feed in feeds]
    known = by_public_name(stated or {}, "input_shapes")
    return {name: known.get(name, ShapeRange.covering([shapes[name] for shapes in seen])) for name in seen[0]}
