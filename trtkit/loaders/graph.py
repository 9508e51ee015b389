"""Loaders that give a `TrtGraph`."""

from __future__ import annotations

import contextlib
import copy
import gc
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from trtkit.data import Data, check_data, iterate_feeds
from trtkit.feeds import FeedChecker
from trtkit.files import PathLike, as_path
from trtkit.garbage import collecting_only_new_objects
from trtkit.graph.options import Options, ShapeOption, ShapePlan, as_shape_plan
from trtkit.graph.trt_graph import TrtGraph
from trtkit.loaders.base import Loader, Source, check_path_source, check_source, resolve, resolve_path
from trtkit.loaders.onnx import as_onnx, check_model_source, resolve_model
from trtkit.loaders.tf import with_tf_loader
from trtkit.progress import progress
from trtkit.tensors import Shape, TensorSpec, as_names, by_public_name
from trtkit.tf.graph import TfGraph
from trtkit.watch import watch_path

_MOST_SAMPLE_FEEDS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class CreateTrtGraph(Loader[TrtGraph]):
    """An ONNX or TensorFlow model as TensorRT engines. Raises unless at least one engine is built.

    Args:
        precision: `FP32`, `TF32` or `FP16`, in any letter case. Inputs and outputs keep their types.
        input_shapes: By input: a shape, a list of shapes or a `ShapeRange`. Without it, shapes come from
            the model, then from `data`, then from defaults: batch 1 and a wide range for other sizes.
        data: Sample feeds, of which the first 1,000 give the range of shapes.
        minimum_segment_size: Smaller islands stay out of TensorRT. A model that converts whole is one
            engine at any size.
        exclude: Op types, or patterns for node names, to keep out of TensorRT.
        lower: `False` turns the rewrites for TensorRT off.
        on_new_shape: For a shape outside those planned, `"build"` once and log it, or raise an `"error"`.
    """

    model: Any
    _: KW_ONLY
    precision: str = "FP32"
    input_shapes: Mapping[str, ShapeOption] | None = None
    data: Data | None = None
    minimum_segment_size: int = 3
    exclude: Sequence[str] = ()
    lower: bool = True
    on_new_shape: str = "build"
    _options: Options = field(init=False)
    _stated: ShapePlan = field(init=False)

    def __post_init__(self) -> None:
        check_model_source(self.model, "CreateTrtGraph")
        options = Options(self.precision, self.minimum_segment_size, self.lower, self.on_new_shape)
        self._set(_options=options, _stated=as_shape_plan(self.input_shapes), precision=options.precision)
        self._set(exclude=as_names(self.exclude, "exclude"), model=with_tf_loader(self.model))
        if self.data is not None:
            check_data(self.data)
        if isinstance(self.data, Iterator):  # it must serve again when the model changes
            self._set(data=itertools.tee(self.data, 1)[0])

    def _load(self) -> TrtGraph:
        import onnx_ir as ir

        from trtkit.graph.convert import convert
        from trtkit.graph.planning import complete_plan, stated_or_seen
        from trtkit.lowering.opset import with_opset_for_lowering
        from trtkit.onnx.editing import editable_copy
        from trtkit.onnx.exclusion import mark_excluded
        from trtkit.onnx.io import declared_ends, serialize
        from trtkit.trt.builder import Builder
        from trtkit.trt.library import find_tensorrt

        with Builder(find_tensorrt()) as builder, progress("Converting"), contextlib.ExitStack() as stack:
            source = resolve_model(self.model, "CreateTrtGraph")
            stack.enter_context(collecting_only_new_objects())
            inputs = source.inputs if isinstance(source, TfGraph) else declared_ends(source)[0]
            inputs = by_public_name(inputs, "The model")
            known = stated_or_seen(inputs, self._stated, self._sample_shapes(inputs))
            ranks = {name: len(ranges[0].opt) for name, ranges in known.items()}
            proto = as_onnx(source, ranks, lower=self.lower)
            gc.collect()  # the export leaves copies of the weights in cycles
            model = editable_copy(with_opset_for_lowering(proto) if self.lower else proto)
            del proto
            mark_excluded(model, self.exclude)
            shapes = complete_plan(model, known)

            for name, spec in inputs.items():
                inputs[name] = TensorSpec(spec.dtype, spec.shape or (None,) * len(shapes[name][0].opt))
            may_rebuild = self.on_new_shape == "build" and any(None in (s.shape or ()) for s in inputs.values())
            kept_source = serialize(ir.to_proto(model)) if may_rebuild else None
            return TrtGraph(convert(model, shapes, self._options, builder), self._options, inputs, kept_source)

    def _sample_shapes(self, inputs: Mapping[str, TensorSpec]) -> list[dict[str, Shape]]:
        if self.data is None:
            return []
        data = copy.copy(self.data) if isinstance(self.data, Iterator) else self.data
        feeds = map(FeedChecker(inputs), itertools.islice(iterate_feeds(data, inputs), _MOST_SAMPLE_FEEDS))
        return [{name: array.shape for name, array in feed.items()} for feed in feeds]


@dataclass(frozen=True, eq=False, repr=False)
class SaveTrtGraph(Loader[TrtGraph]):
    """Writes a `TrtGraph` as one file, and passes it on."""

    graph: Source[TrtGraph]
    path: PathLike

    def __post_init__(self) -> None:
        check_graph_source(self.graph, "SaveTrtGraph")
        as_path(self.path, "SaveTrtGraph's path")

    def _load(self) -> TrtGraph:
        from trtkit.graph.archive import write_graph

        graph, path = resolve_graph(self.graph, "SaveTrtGraph"), as_path(self.path, "SaveTrtGraph's path")
        write_graph(graph, path)
        watch_path(path)
        return graph


@dataclass(frozen=True, eq=False, repr=False)
class LoadTrtGraph(Loader[TrtGraph]):
    """A file from `SaveTrtGraph`. Engines are native code, so run only files that you trust."""

    path: Source[PathLike]

    def __post_init__(self) -> None:
        check_path_source(self.path, "LoadTrtGraph's source")

    def _load(self) -> TrtGraph:
        from trtkit.graph.archive import read_graph

        path = resolve_path(self.path, "LoadTrtGraph's source")
        watch_path(path)
        return read_graph(path)


def check_graph_source(source: object, what: str) -> None:
    advice = "Convert a model with CreateTrtGraph, or load a saved one with LoadTrtGraph"
    check_source(source, what, lambda value: isinstance(value, TrtGraph), "a TrtGraph", advice)


def resolve_graph(source: object, what: str) -> TrtGraph:
    graph = resolve(source)
    check_graph_source(graph, what)
    return graph
