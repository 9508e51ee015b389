"""The loader that converts a model."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any

from trtkit.errors import OptionError, suggestion
from trtkit.files import as_path
from trtkit.fingerprint import fingerprint
from trtkit.garbage import collecting_only_new_objects
from trtkit.graph.archive import Saved
from trtkit.graph.engine_cache import cache_key, find, store
from trtkit.graph.options import Options
from trtkit.graph.report import Report
from trtkit.graph.trt_graph import TrtGraph
from trtkit.loaders.onnx import resolve_model
from trtkit.loaders.preparing import Preparing, inputs_of
from trtkit.loaders.recognising import LoadModel
from trtkit.loaders.tf import LoadFrozenGraph, LoadSavedModel
from trtkit.mapped import shedding
from trtkit.progress import progress
from trtkit.shape_plans import ShapeOption, ShapePlan, as_shape_plan
from trtkit.tensors import TensorSpec, as_names
from trtkit.tf.graph import TfGraph
from trtkit.trt.library import TensorRT, find_tensorrt
from trtkit.watch import watch_path


@dataclass(frozen=True, eq=False, repr=False)
class CreateTrtGraph(Preparing[TrtGraph]):
    """An ONNX or TensorFlow model as TensorRT engines. Raises unless at least one engine is built.

    Args:
        model: An ONNX model, a `TfGraph`, a Keras model, a `GraphDef` or a `tf.function`, or a loader of one.
        precision: `FP32`, `TF32`, `FP16`, `BF16`, `INT8` or `FP8`, in any letter case. Inputs and outputs keep their
            types.
        input_shapes: By input: a shape, a list of shapes or a `ShapeRange`. Without it, shapes come from
            the model, then from `data`, then from defaults: batch 1 and a wide range for other sizes.
        data: Sample feeds, of which the first 1,000 give the range of shapes, show what overflows FP16,
            and calibrate INT8 and FP8.
        keep_fp32: Op types, or patterns for node names, to keep in FP32.
        keep_fp16: The same, for what INT8 and FP8 must not quantise.
        calibration: How a tensor's range is chosen: `"max"`, `"percentile"`, `"entropy"` or `"mse"`.
        save_scales, scales: A file to write the calibration to, and one to read it from instead of calibrating.
        minimum_segment_size: Islands of fewer ONNX nodes stay out of TensorRT. A model that converts whole is one
            engine at any size.
        exclude: Op types, or patterns for node names, to keep out of TensorRT.
        lower: `False` turns the rewrites for TensorRT off.
        on_new_shape: For a shape outside those planned, `"build"` once and log it, or raise an `"error"`.
        build_timeout: The seconds after which a build counts as hung, and the node at fault is left out.
        cache: `False` neither reads nor writes the engine cache.
    """

    _: KW_ONLY
    input_shapes: Mapping[str, ShapeOption] | None = None
    minimum_segment_size: int = 3
    exclude: Sequence[str] = ()
    lower: bool = True
    on_new_shape: str = "build"
    build_timeout: float | None = None
    cache: bool = True
    _options: Options = field(init=False)
    _stated: ShapePlan = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        options = Options(**{option.name: getattr(self, option.name) for option in fields(Options)})
        self._set(_options=options, _stated=as_shape_plan(self.input_shapes))
        self._set(exclude=as_names(self.exclude, "exclude"))

    def dry_run(self) -> Report:
        """The report, with no engine built. Only TensorRT's parser is asked, so a build may still leave out more."""
        source = resolve_model(self.model, "CreateTrtGraph")
        unsaving = copy.copy(self)
        unsaving._set(save_scales=None)
        return unsaving._convert(find_tensorrt(), source, dry_run=True).program.report

    def _load(self) -> TrtGraph:
        library = find_tensorrt()
        # A model in a file is known by its bytes, so that a hit need not even import TensorFlow.
        key = self._key_by_files(library)
        if key is not None and (saved := find(key)) is not None:
            return TrtGraph(*saved)
        source = resolve_model(self.model, "CreateTrtGraph")
        if key is None or key != self._key_by_files(library) or not _is_all_in_its_files(self.model, source):
            key = self._key_by_value(library, source)
            if key is not None and (saved := find(key)) is not None:
                return TrtGraph(*saved)
        saved = self._convert(library, source)
        if key is not None:
            store(key, saved)
        return TrtGraph(*saved)

    @property
    def _is_cached(self) -> bool:
        return self.cache and self.save_scales is None  # a hit would write no scales

    def _key_by_files(self, library: TensorRT) -> str | None:
        if not self._is_cached or self.data is not None or (recipe := _recipe(self.model)) is None:
            return None
        try:
            return cache_key(library, self._choices(), recipe)
        except (OSError, TypeError):  # loading will say what is wrong with a file
            return None

    def _key_by_value(self, library: TensorRT, source: Any) -> str | None:
        if not self._is_cached:
            return None
        from trtkit.onnx.packing import Parted

        content = source if isinstance(source, TfGraph) else Parted.of(source)
        return cache_key(library, self._choices(), content, list(map(fingerprint, self._feeds(inputs_of(source)))))

    def _choices(self) -> dict[str, object]:
        """Every option, in its checked form where it has one, so that a new one is in the key without a thought."""
        skipped = ("model", "data", "input_shapes")
        choices = {option.name: getattr(self, option.name) for option in fields(self) if option.name not in skipped}
        return choices | {"scales": self._saved_scales()}

    def _convert(self, library: TensorRT, source: Any, *, dry_run: bool = False) -> Saved:
        from trtkit.graph.convert import convert
        from trtkit.graph.planning import complete_plan, stated_or_seen
        from trtkit.onnx.exclusion import mark_excluded
        from trtkit.onnx.packing import pack
        from trtkit.trt.builder import Builder

        with (
            Builder(library, self.build_timeout) as builder,
            progress("Converting"),
            collecting_only_new_objects(),
            shedding(),
        ):
            inputs = inputs_of(source)
            seen = [{name: array.shape for name, array in feed.items()} for feed in self._feeds(inputs)]
            known = stated_or_seen(inputs, self._stated, seen)
            ranks = {name: len(ranges[0].opt) for name, ranges in known.items()}
            model = self._editable(source, ranks, for_engines=True, lower=self.lower)
            mark_excluded(model, self.exclude)
            shapes = complete_plan(model, known)

            for name, spec in inputs.items():
                inputs[name] = TensorSpec(spec.dtype, spec.shape or (None,) * len(shapes[name][0].opt))
            self._mark(model, inputs)
            may_rebuild = self.on_new_shape == "build" and any(None in (s.shape or ()) for s in inputs.values())
            kept_source = pack(model) if may_rebuild and not dry_run else None
            program = convert(model, shapes, self._options, builder, dry_run=dry_run)
            return Saved(program, self._options, inputs, kept_source)


def check_option_names(options: Mapping[str, Any], also: Sequence[str] = ()) -> None:
    """For a function that takes a model and data itself, and passes other options on to `CreateTrtGraph`."""
    known = [*also, *(o.name for o in fields(CreateTrtGraph) if o.init and o.name not in ("model", "data"))]
    for name in options.keys() - known:
        raise OptionError(f"{name!r} is not an option. {suggestion(name, known)}")


def _reader(model: object) -> object:
    """The loader that does the work of a `LoadModel`."""
    return model.chosen() if isinstance(model, LoadModel) and isinstance(model.path, str | os.PathLike) else model


def _recipe(model: object) -> tuple[object, ...] | None:
    """The file and the options of a loader that does nothing but read a TensorFlow model."""
    model = _reader(model)
    if not isinstance(model, LoadFrozenGraph | LoadSavedModel) or not isinstance(model.path, str | os.PathLike):
        return None
    path = as_path(model.path, "The model's source")
    if isinstance(model, LoadSavedModel) and not (path / "saved_model.pb").is_file():
        return None
    watch_path(path)
    return (
        type(model).__name__,
        path,
        [getattr(model, option.name) for option in fields(model) if option.name != "path"],
    )


def _is_all_in_its_files(model: object, source: Any) -> bool:
    """A graph may read files elsewhere, and a frozen one's tables may be filled from a dataset of them."""
    if not isinstance(reader := _reader(model), LoadSavedModel):
        return not (source.initializers or source.files_read)
    folder = as_path(reader.path, "The model's source").resolve()
    return all(Path(file).parent.resolve().is_relative_to(folder) for file in source.files_read)
