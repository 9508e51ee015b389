"""The saved form of a `TrtGraph`: a zip file, laid out in docs/formats.md."""

from __future__ import annotations

import dataclasses
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the names of bfloat16 and the like)

from trtkit._version import __version__
from trtkit.cutoffs import Cutoffs
from trtkit.errors import FileError, brief
from trtkit.files import TRT_GRAPH, atomic_write, wrong_file
from trtkit.graph.options import Options
from trtkit.graph.program import Program, Step
from trtkit.graph.report import Report
from trtkit.graph.trt_graph import TrtGraph
from trtkit.tensors import ShapeRange, TensorSpec
from trtkit.trimming import Trimming

_FORMAT = 2
_MANIFEST = "trtkit.json"
_DAMAGE = (OSError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError)


def write_graph(graph: TrtGraph, path: Path) -> None:
    program = graph.program
    members = {"report.json": graph.report.to_json().encode(), "source.onnx": graph.source}
    manifest = {
        "format": _FORMAT,
        "trtkit": __version__,
        "tensorrt": [program.package, program.version],
        "options": dataclasses.asdict(graph.options),
        "inputs": {name: [spec.dtype.name, spec.shape] for name, spec in graph.accepts.items()},
        "outputs": {name: [spec.dtype.name, spec.shape] for name, spec in program.outputs.items()},
        "shapes": {name: list(map(dataclasses.astuple, ranges)) for name, ranges in program.shapes.items()},
        "has_source": graph.source is not None,
        "steps": [_describe(step, f"steps/{index}", members) for index, step in enumerate(program.steps)],
        "trimmed": {name: list(axes.items()) for name, axes in program.trimming.lengths.items()},
        "valid": program.trimming.valid,
        "cutoffs": program.cutoffs and dataclasses.asdict(program.cutoffs),
    }
    members = {_MANIFEST: json.dumps(manifest).encode(), **members}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)


def _describe(step: Step, stem: str, members: dict[str, bytes | None]) -> dict[str, Any]:
    members |= {f"{stem}.onnx": step.model, f"{stem}.plan": step.plan}
    return {
        "inputs": step.inputs,
        "outputs": step.outputs,
        "shapes": {name: dataclasses.astuple(shapes) for name, shapes in step.shapes.items()},
        "has_plan": step.plan is not None,
        "memory_follows_shapes": step.memory_follows_shapes,
        "exact": step.exact,
        "standby": step.standby and _describe(step.standby, f"{stem}.standby", members),
    }


def read_graph(path: Path) -> TrtGraph:
    try:
        with zipfile.ZipFile(path) as archive:
            # trtkit stores its members as they are, so this only stops a file built to fill the memory.
            if sum(member.file_size for member in archive.infolist()) > 100 * path.stat().st_size:
                raise ValueError("it unpacks to over 100 times its size")
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] not in (1, _FORMAT):
                raise FileError(
                    f"{str(path)!r} has format {manifest['format']!r}, from a newer trtkit than {__version__}. "
                    "Upgrade trtkit."
                )
            return _from_manifest(manifest, archive)
    except _DAMAGE as error:
        raise wrong_file(path, TRT_GRAPH, brief(error, 200)) from error


def _read_step(step: dict[str, Any], stem: str, archive: zipfile.ZipFile) -> Step:
    return Step(
        tuple(step["inputs"]),
        tuple(step["outputs"]),
        {name: ShapeRange(*corners) for name, corners in step["shapes"].items()},
        archive.read(f"{stem}.onnx"),
        archive.read(f"{stem}.plan") if step["has_plan"] else None,
        step["memory_follows_shapes"],
        step.get("exact"),
        step.get("standby") and _read_step(step["standby"], f"{stem}.standby", archive),
    )


def _from_manifest(manifest: dict[str, Any], archive: zipfile.ZipFile) -> TrtGraph:
    """What format 2 added is absent from format 1."""
    steps = tuple(_read_step(step, f"steps/{index}", archive) for index, step in enumerate(manifest["steps"]))
    inputs, outputs = (
        {name: TensorSpec(*spec) for name, spec in manifest[side].items()} for side in ("inputs", "outputs")
    )
    shapes = {name: tuple(ShapeRange(*corners) for corners in ranges) for name, ranges in manifest["shapes"].items()}
    package, version = manifest["tensorrt"]
    report = Report.from_json(archive.read("report.json"))
    trimming = Trimming({name: dict(axes) for name, axes in manifest.get("trimmed", {}).items()}, manifest.get("valid"))
    cutoffs = manifest.get("cutoffs") and Cutoffs(**manifest["cutoffs"])
    program = Program(steps, shapes, outputs, package, version, report, trimming, cutoffs)
    source = archive.read("source.onnx") if manifest["has_source"] else None
    return TrtGraph(program, Options(**manifest["options"]), inputs, source)
