"""What the loaders that change a model's precision do first."""

from __future__ import annotations

import gc
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from trtkit.data import Data, check_data, iterate_feeds
from trtkit.data.replay import Replay
from trtkit.errors import ConversionError, OptionError, RunError
from trtkit.feeds import FeedChecker
from trtkit.files import PathLike, as_path
from trtkit.loaders.base import Loader
from trtkit.loaders.onnx import as_onnx, check_model_source
from trtkit.loaders.tf import with_tf_loader
from trtkit.precision.names import QUANTISED, as_precision
from trtkit.tensors import Arrays, TensorSpec, as_names, by_public_name
from trtkit.tf.graph import TfGraph
from trtkit.watch import watch_path

if TYPE_CHECKING:
    import onnx_ir as ir

    from trtkit.graph.observing import OpenShapes

T = TypeVar("T")
_MOST_SAMPLE_FEEDS = 1000
_CALIBRATIONS = ("max", "percentile", "entropy", "mse")
_log = logging.getLogger("trtkit")


@dataclass(frozen=True, eq=False, repr=False)
class Preparing(Loader[T]):
    """`CreateTrtGraph` describes the options."""

    model: Any
    precision: str = "FP32"
    _: KW_ONLY
    data: Data | None = None
    keep_fp32: Sequence[str] = ()
    keep_fp16: Sequence[str] = ()
    calibration: str = "max"
    scales: PathLike | None = None
    save_scales: PathLike | None = None

    def __post_init__(self) -> None:
        check_model_source(self.model, type(self).__name__)
        self._set(model=with_tf_loader(self.model), precision=as_precision(self.precision))
        self._set(keep_fp32=as_names(self.keep_fp32, "keep_fp32"), keep_fp16=as_names(self.keep_fp16, "keep_fp16"))
        if self.data is not None:
            check_data(self.data)
        elif self._quantizes and self.scales is None and _is_surely_unquantized(self.model):
            raise self._needs_data()
        if self.calibration not in _CALIBRATIONS:
            raise OptionError(f"calibration must be one of {', '.join(_CALIBRATIONS)}, not {self.calibration!r}.")
        for option in ("scales", "save_scales"):
            if (path := getattr(self, option)) is not None:
                as_path(path, option)
                if not self._quantizes:
                    raise OptionError(f"{option} is for INT8 and FP8, not {self.precision}. Pass precision=.")
        if isinstance(self.data, Iterator):  # it must serve again when the model changes
            self._set(data=Replay(self.data))

    @property
    def _quantizes(self) -> bool:
        return self.precision in QUANTISED

    def _needs_data(self) -> OptionError:
        return OptionError(f"{self.precision} needs sample feeds to calibrate on. Pass data=, or saved scales=.")

    def _saved_scales(self) -> bytes | None:
        if self.scales is None:
            return None
        from trtkit.precision.quantization.scale_file import read_scales

        watch_path(path := as_path(self.scales, "scales"))
        return read_scales(path)

    def _feeds(self, inputs: Mapping[str, TensorSpec]) -> Iterator[Arrays]:
        if self.data is None:
            return iter(())
        return map(FeedChecker(inputs), itertools.islice(iterate_feeds(self.data, inputs), _MOST_SAMPLE_FEEDS))

    def _editable(self, source: Any, ranks: Mapping[str, int], *, for_engines: bool, lower: bool) -> ir.Model:
        from trtkit.lowering.opset import with_opset_for
        from trtkit.onnx.editing import editable_copy
        from trtkit.onnx.packing import Parted

        proto, weights = Parted.of(as_onnx(source, ranks, lower=lower, mixed=for_engines))
        gc.collect()  # the export leaves copies of the weights in cycles
        return editable_copy(Parted(with_opset_for(proto, self.precision, lower=lower and for_engines), weights))

    def _mark(self, model: ir.Model, inputs: Mapping[str, TensorSpec]) -> None:
        """Note in the model what the options and the data say of its precision. The inputs' ranks must be known."""
        from trtkit.graph.ranges import mark_ranges
        from trtkit.onnx.exclusion import matching
        from trtkit.precision.marks import wish_for

        for node, pattern in matching(model, self.keep_fp32, "keep_fp32"):
            wish_for(node, "FP32", f"keep_fp32 names {pattern!r}")
        for node, pattern in matching(model, self.keep_fp16, "keep_fp16"):
            wish_for(node, "FP16", f"keep_fp16 names {pattern!r}")
        shapes = {name: spec.shape or () for name, spec in inputs.items()}
        if self.data is not None and self.precision in ("FP16", *QUANTISED):
            try:
                mark_ranges(model, shapes, self._feeds(inputs))
            except RunError as error:  # such as for a plugin
                _log.warning(
                    "The data cannot show what overflows FP16, as the model does not run on the CPU. %s", error
                )
        if self._quantizes:
            self._mark_scales(model, inputs, shapes)

    def _mark_scales(self, model: ir.Model, inputs: Mapping[str, TensorSpec], shapes: OpenShapes) -> None:
        from trtkit.graph.calibration import calibrate
        from trtkit.graph.observing import annotated_copy
        from trtkit.precision.quantization.scale_file import load_scales, save_scales
        from trtkit.precision.quantization.trained import adopt_trained, holds_quantization

        if holds_quantization(model) and (trained := adopt_trained(model, annotated_copy(model, shapes))):
            if trained != self.precision or self.scales is not None or self.save_scales is not None:
                raise OptionError(
                    f"The model holds its own scales, for {trained}. Pass precision={trained!r} and no file of scales."
                )
            return
        if self.scales is not None:
            watch_path(path := as_path(self.scales, "scales"))
            load_scales(model, annotated_copy(model, shapes), self.precision, path)
        elif self.data is None:
            raise self._needs_data()
        else:
            try:
                calibrate(model, shapes, lambda: self._feeds(inputs), self.precision, self.calibration)
            except RunError as error:
                raise ConversionError(
                    f"{self.precision} is calibrated on the CPU, where the model fails. {error} "
                    "Check the feeds, or use FP16."
                ) from error
        if self.save_scales is not None:
            save_scales(model, annotated_copy(model, shapes), self.precision, as_path(self.save_scales, "save_scales"))


def _is_surely_unquantized(model: Any) -> bool:
    """What a loader will give is not known yet."""
    if isinstance(model, TfGraph):
        nodes = [*model.graph_def.node, *(n for body in model.graph_def.library.function for n in body.node_def)]
        return not any("Quant" in node.op for node in nodes)
    if type(model).__name__ == "ModelProto":
        nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
        # An export from TensorFlow keeps the names of fake quantisation only as notes.
        return not any("Quant" in text for n in nodes for text in (n.op_type, *(p.value for p in n.metadata_props)))
    return False


def inputs_of(source: Any) -> dict[str, TensorSpec]:
    from trtkit.onnx.io import declared_ends

    return by_public_name(source.inputs if isinstance(source, TfGraph) else declared_ends(source)[0], "The model")
