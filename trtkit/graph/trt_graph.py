"""A converted model."""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping
from typing import Any

from trtkit.errors import ShapeError
from trtkit.graph.archive import Saved
from trtkit.graph.engine_cache import cached
from trtkit.graph.options import Options
from trtkit.graph.program import Program
from trtkit.graph.rebuild import rebuilt, suits
from trtkit.graph.report import Report
from trtkit.mapped import PackedModel, shedding
from trtkit.shape_plans import ShapePlan, envelope
from trtkit.tensors import Shape, ShapeRange, TensorSpec, public_name
from trtkit.trt.library import TensorRT, find_tensorrt
from trtkit.trt.plugins import load_plugins, loaded_plugins

MOST_NEW_SHAPES = 16
_log = logging.getLogger("trtkit")


class TrtGraph:
    """TensorRT engines, with whatever must run beside them.

    Attributes:
        inputs, outputs: A `TensorSpec` by name, with the planned sizes; `None` is a size that varies.
        plans: The serialized engines.
        report: What runs where, and why.
    """

    def __init__(
        self, program: Program, options: Options, accepts: Mapping[str, TensorSpec], source: PackedModel | None
    ) -> None:
        self.program = program
        self.options = options
        self.accepts = accepts  # the source model's own inputs
        self.source = source  # its ONNX form, if a new shape may need a build
        self._lock = threading.Lock()
        self._for_new_shapes: dict[tuple[Shape, ...], Program] = {}
        self._rebuilt: TrtGraph | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.saved, loaded_plugins())

    def __repr__(self) -> str:
        ends = f"{list(self.inputs)} -> {list(self.outputs)}"
        return f"<TrtGraph in {self.report.precision}, engines={self.report.engines}: {ends}>"

    @property
    def saved(self) -> Saved:
        return Saved(self.program, self.options, self.accepts, self.source)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        shapes = self.program.shapes
        return {name: TensorSpec(spec.dtype, envelope(shapes[name]).fixed) for name, spec in self.accepts.items()}

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return {public_name(name): spec for name, spec in self.program.outputs.items()}

    @property
    def plans(self) -> list[bytes]:
        return [bytes(plan) for step in self.program.steps for plan in step.plans]

    @property
    def report(self) -> Report:
        return self.program.report

    def built_by(self, library: TensorRT) -> TrtGraph:
        """This graph, or if its engines are for another TensorRT or GPU, one that has them rebuilt."""
        if suits(self.program, library):
            return self
        with self._lock:
            if self._rebuilt is None or not suits(self._rebuilt.program, library):
                self._rebuilt = TrtGraph(*rebuilt(self.saved, library))
            return self._rebuilt

    def program_for_new_shapes(self, shapes: Mapping[str, Shape]) -> Program:
        """Follow `on_new_shape`. The most recently used builds are kept."""
        planned = ", ".join(f"{name!r}: {text}" for name, text in self.report.shapes.items())
        if self.source is None:
            raise ShapeError(
                f"The shapes {dict(shapes)} lie outside those planned ({planned}). "
                "Convert again with input_shapes that cover them, or with on_new_shape='build'."
            )
        key = tuple(shapes[name] for name in self.accepts)
        with self._lock:
            if (program := self._for_new_shapes.pop(key, None)) is None:
                _log.warning(
                    "Building TensorRT engines for the new shapes %s, which those planned for %s do not serve. "
                    "A ShapeRange in input_shapes avoids this wait.",
                    *(dict(shapes), planned),
                )
                program = self._build(self.source, shapes)
            self._for_new_shapes[key] = program
            if len(self._for_new_shapes) > MOST_NEW_SHAPES:
                del self._for_new_shapes[next(iter(self._for_new_shapes))]
            return program

    def _build(self, source: PackedModel, shapes: Mapping[str, Shape]) -> Program:
        library = find_tensorrt(self.program.package)
        plan: ShapePlan = {name: (ShapeRange.covering([shape]),) for name, shape in shapes.items()}

        def build() -> Saved:
            from trtkit.graph.convert import convert
            from trtkit.onnx.editing import editable_copy
            from trtkit.onnx.packing import Parted
            from trtkit.trt.builder import Builder

            with Builder(library, self.options.build_timeout) as builder, shedding():
                program = convert(editable_copy(Parted.of(source)), plan, self.options, builder)
            return Saved(program, self.options, self.accepts, None)

        program = cached(library, (source, plan, self.options), build, enabled=self.options.cache).program
        if lost := {entry.node for entry in program.report.fallbacks} - {entry.node for entry in self.report.fallbacks}:
            _log.warning("For these shapes, %d more nodes run outside the engines:\n%s", len(lost), program.report)
        return program


def _restore(saved: Saved, plugins: tuple[str, ...]) -> TrtGraph:
    """In another process, which needs the same plugins."""
    if plugins:
        load_plugins(find_tensorrt(saved.program.package), plugins)
    return TrtGraph(*saved)
