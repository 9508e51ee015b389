"""The saved form of a `TrtGraph`: a zip file, laid out in docs/formats.md."""

from __future__ import annotations

import dataclasses
import json
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trtkit._version import __version__
from trtkit.cutoffs import Cutoffs
from trtkit.errors import FileError, brief
from trtkit.graph.members import Members, write_members
from trtkit.graph.options import Options
from trtkit.graph.program import Program, Step
from trtkit.graph.report import Report
from trtkit.mapped import PackedModel
from trtkit.recognition import TRT_GRAPH, wrong_file
from trtkit.shape_plans import ShapePlan, envelope
from trtkit.tensors import ShapeRange, TensorSpec
from trtkit.trimming import Trimming
from trtkit.trt.protocol import Request

_FORMAT = 3
_MANIFEST = "trtkit.json"
_DAMAGE = (
    OSError,
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    KeyError,
    TypeError,
    ValueError,
    RuntimeError,
)


class Saved(NamedTuple):
    """All that a `TrtGraph` is made of."""

    program: Program
    options: Options
    accepts: Mapping[str, TensorSpec]
    source: PackedModel | None

    @property
    def size(self) -> int:
        return sum(map(len, _members(self).values()))


def write_graph(saved: Saved, path: Path) -> None:
    write_members(_members(saved), path)


def _members(saved: Saved) -> dict[str, Any]:
    program = saved.program
    members: dict[str, Any] = {"report.json": program.report.to_json().encode()}
    manifest = {
        "format": _FORMAT,
        "trtkit": __version__,
        "tensorrt": [program.package, program.version],
        "gpu": program.gpu,
        "options": dataclasses.asdict(saved.options),
        "inputs": {name: [spec.dtype.name, spec.shape] for name, spec in saved.accepts.items()},
        "outputs": {name: [spec.dtype.name, spec.shape] for name, spec in program.outputs.items()},
        "shapes": {name: list(map(dataclasses.astuple, ranges)) for name, ranges in program.shapes.items()},
        "has_source": saved.source is not None,
        "steps": [_describe(step, f"steps/{index}", members) for index, step in enumerate(program.steps)],
        "trimmed": {name: list(axes.items()) for name, axes in program.trimming.lengths.items()},
        "valid": program.trimming.valid,
        "cutoffs": program.cutoffs and dataclasses.asdict(program.cutoffs),
    }
    members = {
        name: content for name, content in (members | _model(saved.source, "source")).items() if content is not None
    }
    manifest["weights"] = [name for name in members if name.endswith(".weights")]
    return {_MANIFEST: json.dumps(manifest, default=float).encode(), **members}


def _model(model: PackedModel | None, stem: str) -> dict[str, Any]:
    return {} if model is None else {f"{stem}.onnx": model.content, f"{stem}.weights": model.weights}


def _describe(step: Step, stem: str, members: dict[str, Any]) -> dict[str, Any]:
    members |= _model(step.model, stem) | {f"{stem}.plan": step.plan}
    return {
        "inputs": step.inputs,
        "outputs": step.outputs,
        "shapes": {name: dataclasses.astuple(shapes) for name, shapes in step.shapes.items()},
        "has_plan": step.plan is not None,
        "request": step.request and dataclasses.asdict(step.request),
        "exact": step.exact,
        "fp32_convolution": step.fp32_convolution,
        "standby": step.standby and _describe(step.standby, f"{stem}.standby", members),
    }


def read_graph(path: Path) -> Saved:
    try:
        with path.open("rb") as file:
            members = Members(file)
            manifest = json.loads(members.read(_MANIFEST))
            if manifest["format"] not in range(1, _FORMAT + 1):
                raise FileError(
                    f"{str(path)!r} has format {manifest['format']!r}, from a newer trtkit than {__version__}. "
                    "Upgrade trtkit."
                )
            if not manifest.get("weights"):  # which must never be in memory as a whole
                members.read_ahead()
            return _Reader(manifest, members).saved()
    except _DAMAGE as error:
        raise wrong_file(path, TRT_GRAPH, brief(error, 200)) from error


class _Reader:
    """What a later format added is absent from an earlier one."""

    def __init__(self, manifest: dict[str, Any], members: Members) -> None:
        self._manifest, self._members, self._options = manifest, members, Options(**manifest["options"])
        ranges = manifest["shapes"].items()
        self._shapes: ShapePlan = {name: tuple(ShapeRange(*corners) for corners in each) for name, each in ranges}

    def saved(self) -> Saved:
        manifest = self._manifest
        steps = tuple(self._step(step, f"steps/{index}") for index, step in enumerate(manifest["steps"]))
        inputs, outputs = (
            {name: TensorSpec(*spec) for name, spec in manifest[side].items()} for side in ("inputs", "outputs")
        )
        package, version = manifest["tensorrt"]
        report = Report.from_json(self._members.read("report.json"))
        trimmed = {name: dict(axes) for name, axes in manifest.get("trimmed", {}).items()}
        trimming = Trimming(trimmed, manifest.get("valid"))
        cutoffs = manifest.get("cutoffs") and Cutoffs(**manifest["cutoffs"])
        program = Program(
            steps, self._shapes, outputs, package, version, report, trimming, cutoffs, manifest.get("gpu")
        )
        return Saved(program, self._options, inputs, self._model("source") if manifest["has_source"] else None)

    def _model(self, stem: str) -> PackedModel:
        apart = (weights := f"{stem}.weights") in self._manifest.get("weights", ())
        return PackedModel(self._members.read(f"{stem}.onnx"), self._members.mapped(weights) if apart else None)

    def _step(self, step: dict[str, Any], stem: str) -> Step:
        inner = {name: ShapeRange(*corners) for name, corners in step["shapes"].items()}
        model = self._model(stem)
        read_plan = self._members.read if model.weights is None else self._members.mapped
        return Step(
            tuple(step["inputs"]),
            tuple(step["outputs"]),
            inner,
            model,
            read_plan(f"{stem}.plan") if step["has_plan"] else None,
            self._request(step, inner) if step["has_plan"] else None,
            step.get("exact"),
            step.get("standby") and self._step(step["standby"], f"{stem}.standby"),
            step.get("fp32_convolution"),
        )

    def _request(self, step: dict[str, Any], inner: dict[str, ShapeRange]) -> Request:
        if "request" in step:
            return Request(**step["request"])
        ranges = {name: inner.get(name) or envelope(self._shapes[name]) for name in step["inputs"]}
        shapes = {name: list(map(list, dataclasses.astuple(r))) for name, r in ranges.items() if r.min != r.max}
        return Request(self._options.precision != "FP32", step["memory_follows_shapes"], shapes)
