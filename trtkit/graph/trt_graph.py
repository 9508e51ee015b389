"""A converted model."""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping
from typing import Any

from trtkit.errors import ShapeError
from trtkit.graph.options import Options, envelope
from trtkit.graph.program import Program
from trtkit.graph.report import Report
from trtkit.tensors import Shape, ShapeRange, TensorSpec, public_name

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
        self, program: Program, options: Options, accepts: Mapping[str, TensorSpec], source: bytes | None
    ) -> None:
        self.program = program
        self.options = options
        self.accepts = accepts  # the source model's own inputs
        self.source = source  # its ONNX form, if a new shape may need a build
        self._lock = threading.Lock()
        self._for_new_shapes: dict[tuple[Shape, ...], Program] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return TrtGraph, (self.program, self.options, self.accepts, self.source)

    def __repr__(self) -> str:
        ends = f"{list(self.inputs)} -> {list(self.outputs)}"
        return f"<TrtGraph in {self.report.precision}, engines={self.report.engines}: {ends}>"

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        shapes = self.program.shapes
        return {name: TensorSpec(spec.dtype, envelope(shapes[name]).fixed) for name, spec in self.accepts.items()}

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return {public_name(name): spec for name, spec in self.program.outputs.items()}

    @property
    def plans(self) -> list[bytes]:
        return [plan for step in self.program.steps for plan in step.plans]

    @property
    def report(self) -> Report:
        return self.program.report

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

    def _build(self, source: bytes, shapes: Mapping[str, Shape]) -> Program:
        import onnx

        from trtkit.graph.convert import convert
        from trtkit.onnx.editing import editable_copy
        from trtkit.trt.builder import Builder
        from trtkit.trt.library import find_tensorrt

        plan: dict[str, tuple[ShapeRange, ...]] = {name: (ShapeRange.covering([s]),) for name, s in shapes.items()}
        with Builder(find_tensorrt(self.program.package)) as builder:
            program = convert(editable_copy(onnx.ModelProto.FromString(source)), plan, self.options, builder)
        if lost := {entry.node for entry in program.report.fallbacks} - {entry.node for entry in self.report.fallbacks}:
            _log.warning("For these shapes, %d more nodes run outside the engines:\n%s", len(lost), program.report)
        return program
