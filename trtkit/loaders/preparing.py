"""What the loaders that change a model's precision do first."""

from __future__ import annotations

import copy
import gc
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from trtkit.data import Data, check_data, iterate_feeds
from trtkit.errors import OptionError, RunError
from trtkit.feeds import FeedChecker
from trtkit.loaders.base import Loader
from trtkit.loaders.onnx import as_onnx, check_model_source
from trtkit.loaders.tf import with_tf_loader
from trtkit.precision.names import as_precision
from trtkit.tensors import Arrays, TensorSpec, as_names, by_public_name
from trtkit.tf.graph import TfGraph

if TYPE_CHECKING:
    import onnx_ir as ir

T = TypeVar("T")
_MOST_SAMPLE_FEEDS = 1000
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

    def __post_init__(self) -> None:
        check_model_source(self.model, type(self).__name__)
        self._set(model=with_tf_loader(self.model), precision=as_precision(self.precision))
        self._set(keep_fp32=as_names(self.keep_fp32, "keep_fp32"), keep_fp16=as_names(self.keep_fp16, "keep_fp16"))
        if self.data is not None:
            check_data(self.data)
        elif self.precision in ("INT8", "FP8"):
            raise OptionError(f"{self.precision} needs sample feeds to calibrate on. Pass data=.")
        if isinstance(self.data, Iterator):  # it must serve again when the model changes
            self._set(data=itertools.tee(self.data, 1)[0])

    def _feeds(self, inputs: Mapping[str, TensorSpec]) -> Iterator[Arrays]:
        if self.data is None:
            return iter(())
        data = copy.copy(self.data) if isinstance(self.data, Iterator) else self.data
        return map(FeedChecker(inputs), itertools.islice(iterate_feeds(data, inputs), _MOST_SAMPLE_FEEDS))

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
        from trtkit.precision.marks import raise_node

        for node, pattern in matching(model, self.keep_fp32, "keep_fp32"):
            raise_node(node, "FP32", f"keep_fp32 names {pattern!r}")
        for node, pattern in matching(model, self.keep_fp16, "keep_fp16"):
            raise_node(node, "FP16", f"keep_fp16 names {pattern!r}")
        if self.data is not None and self.precision in ("FP16", "INT8", "FP8"):
            try:
                mark_ranges(model, {name: spec.shape or () for name, spec in inputs.items()}, self._feeds(inputs))
            except RunError as error:  # such as for a plugin
                _log.warning(
                    "The data cannot show what overflows FP16, as the model does not run on the CPU. %s", error
                )


def inputs_of(source: Any) -> dict[str, TensorSpec]:
    from trtkit.onnx.io import declared_ends

    return by_public_name(source.inputs if isinstance(source, TfGraph) else declared_ends(source)[0], "The model")
