"""What each command does, as a script. `grammar.py` has their flags."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import trtkit
from trtkit import recognition
from trtkit.cli import flags
from trtkit.cli.job import GRAPHS, MODELS, File, Job
from trtkit.cli.script import Code, api
from trtkit.errors import OptionError
from trtkit.files import as_path, report_suffix
from trtkit.loaders.preparing import Preparing

_RUNNABLE = (*MODELS, *GRAPHS)
_NOISE = "The feeds are noise, which finds wiring faults. Judge a lower precision on real ones, with --data."
_NO_GPU_TIME = "nothing of a GPU's speed"


def convert(job: Job) -> None:
    source = job.file(job.get("model"), _RUNNABLE)
    suffix = Path(job.given.get("output", "")).suffix.lower()
    if suffix in (".onnx", ".pb"):
        return _export(job, source, suffix)
    graph = source.loader
    if source.kind in MODELS:
        dry_run = job.get("dry_run")
        options = job.converting((flags.CONVERTING.without("save_scales") if dry_run else flags.CONVERTING).options)
        graph = job.script.let("graph", api.CreateTrtGraph(graph, **options, **job.samples()))
        if dry_run:
            job.script.result(graph.dry_run())
            return None
    return _save_graph(job, source, graph)


def _export(job: Job, source: File, suffix: str) -> None:
    """Stop short of the engines."""
    if source.kind in GRAPHS or (suffix == ".pb" and source.kind == recognition.ONNX_MODEL):
        raise OptionError(
            f"{source.path!r} is {recognition.in_short(source.kind)}, which cannot be written as {suffix}. Use .trtkit."
        )
    model, output = source.loader, job.writes(job.get("output"))
    if suffix == ".onnx" and (shapes := job.tidied("input_shapes").get("input_shapes")):
        if not all(isinstance(shape, tuple) for shape in shapes.values()):
            raise OptionError("An ONNX file holds no range. Give one shape for each input, or leave its sizes open.")
        model = job.script.let("model", api.SetInputShapes(model, shapes))
    if suffix == ".onnx" and "precision" in job.given:
        shared = {option.name for option in dataclasses.fields(Preparing)}
        options = job.converting(option for option in flags.CONVERTING.options if option in shared)
        model = job.script.let("model", api.ConvertPrecision(model, **options, **job.samples()))
    _save_model(job, api.SaveOnnx if suffix == ".onnx" else api.SaveGraph, model, output)


def _save_model(job: Job, saver: Code, model: Code, output: str) -> None:
    job.script.do(saver(model, output)())
    job.script.result(api.inspect_file(output))


def _save_graph(job: Job, source: File, graph: Code) -> None:
    output, engines, repository = map(job.get, ("output", "engines", "triton"))
    stem = as_path(source.path, "The model").absolute().resolve().stem
    if output is None and engines is None and repository is None:
        output = f"{stem}.trtkit"
    if output is not None:
        if Path(output).suffix.lower() in (".plan", ".engine", ".trt", ".onnx", ".pb"):
            raise OptionError(
                f"{output!r} would be a saved graph, and not what its suffix says. End it in .trtkit, or write plain "
                "plans with --engines FOLDER."
            )
        job.script.do(api.SaveTrtGraph(graph, job.writes(output))())
    if engines is not None:
        job.script.do(api.SaveEngines(graph, job.writes(engines, ["[0-9]*.plan"]))())
    if repository is not None:
        options = job.take(*flags.TRITON.without("triton").options)
        name = options.pop("name", re.sub(r"[^\w.+-]|^\W", "_", stem, flags=re.ASCII))
        job.writes(str(as_path(repository, "--triton") / name), [])  # it only adds a version
        job.script.do(job.script.let("served", api.ExportTriton(graph, repository, name, **options))())
    job.script.result(graph().report)


def check(job: Job) -> None:
    kinds = (*_RUNNABLE, recognition.RUN_RESULTS)
    reference, others = (
        job.file(job.get("model"), kinds),
        [job.file(path, kinds) for path in job.get("candidates") or ()],
    )
    if not others and reference.kind not in MODELS:
        raise OptionError(
            f"{reference.path!r} is {recognition.in_short(reference.kind)}, and there is nothing to hold it to. "
            "Name the model that it came from, or recorded results, and then the file to check."
        )
    comparator = job.comparator()
    if any(file.kind == recognition.RUN_RESULTS for file in (reference, *others)):
        code = _check_results(job, comparator, reference, others)
    else:
        data = job.feeds(samples := job.samples())
        job.script.notes += [_NOISE] * (not samples)
        if not others and job.get("layers"):
            options = job.converting() | ({"convert_with_data": True} if samples else {})
            code = api.compare_layers(
                reference.loader, data, validators=comparator, runner=job.graph_runner(), **options
            )
            return _reported(job, job.script.result(code, is_verdict=True), (".html",))
        if others:
            runners = [job.runner_of(file, named=True) for file in (reference, *others)]
        else:
            runners = [job.runner_of(reference), job.runner_of_graph(_converted(job, reference, samples))]
        code = comparator.run(runners, data, **job.take("isolate", "timeout"))
    return _reported(job, job.script.result(code, is_verdict=True), (".json", ".html", ".xml"))


def _check_results(job: Job, comparator: Code, reference: File, others: list[File]) -> Code:
    if len(others) > 1:
        raise OptionError("Recorded results are compared with one other file at a time. Name two files.")
    sides = (
        file.loader if file.kind == recognition.RUN_RESULTS else _recorded(job, file) for file in (reference, *others)
    )
    return comparator.compare(*sides)


def _converted(job: Job, model: File, samples: dict[str, Any], **options: Any) -> Code:
    """The very graph that `convert` makes of the same flags."""
    flagged = job.converting(option for option in flags.CONVERTING.options if option not in options)
    return job.script.let("graph", api.CreateTrtGraph(model.loader, **options, **flagged, **samples))


def _recorded(job: Job, file: File) -> Code:
    return api.RunResults.record(job.runner_of(file), job.feeds(job.samples()))


def _reported(job: Job, result: Code, suffixes: tuple[str, ...]) -> None:
    for path in job.get("report") or ():
        report_suffix(path, suffixes)  # now, rather than after the work
        job.script.do(result.save(job.writes(path)))


def record(job: Job) -> None:
    results = _recorded(job, job.file(job.get("model"), _RUNNABLE))
    job.script.do(results.save(output := job.writes(job.get("output"))))
    job.script.result(api.inspect_file(output))


def bench(job: Job) -> None:
    sources = [job.file(path, _RUNNABLE) for path in job.get("models")]
    data = job.feeds(samples := job.samples())
    runners: list[Code] = []
    job.graph_runner(_NO_GPU_TIME)
    for file in sources:
        if file.kind in GRAPHS:
            runners.append(job.runner_of(file, named=True))
            continue
        if job.get("source"):
            runners.append(job.runner_of(file, named=True))
        for precision in job.get("precision") or ["FP32"]:
            graph = _converted(job, file, samples, precision=precision)
            runners.append(job.runner_of_graph(graph, f"{file.path} in {precision.upper()}"))
    if not job.get("profile"):
        code = api.benchmark(runners, data, **job.take("seconds", "calls", "warm_up"))
    elif len(runners) > 1:
        raise OptionError("--profile times one converted graph. Name one file and one precision, without --source.")
    else:
        code = api.profile(runners[0], data, **job.take("calls", "warm_up"))
    _reported(job, job.script.result(code), (".json", ".html"))


def tune(job: Job) -> None:
    model = job.file(job.get("model"), MODELS)
    data = job.feeds(samples := job.samples())
    job.script.notes += [_NOISE] * (not samples)
    options = {"validators": job.comparator(), **job.converting(), "runner": job.graph_runner()}
    if job.runner == "CpuRunner" and not trtkit.has_gpu():
        del options["runner"]  # the search itself runs there, and has nothing to confirm it on
    _save_graph(job, model, job.script.let("graph", api.TunePrecision(model.loader, data, **options)))


def reduce(job: Job) -> None:
    model, data = job.file(job.get("model"), MODELS), job.feeds(job.samples())
    options = {"validators": job.comparator(), "runner": job.graph_runner(), **job.converting()}
    folder = job.writes(
        job.take("output").get("output", "reduced"), ["model.onnx", "inputs.npz", "reproduce.py", "README.md"]
    )
    job.script.do(job.script.result(api.reduce_failure(model.loader, data, **options)).save(folder))


def surgeon(job: Job) -> None:
    model = job.file(
        job.get("model"), MODELS, cut=(recognition.ONNX_MODEL, recognition.SAVED_MODEL, recognition.KERAS_MODEL)
    ).loader
    steps: dict[str, Callable[[Code, Any], Code]] = {
        "mark": api.MarkOutputs,
        "mark_all": lambda model, _: api.MarkOutputs(model, all=True),
        "shapes": api.SetInputShapes,
        "fold": lambda model, _: api.FoldConstants(model),
        "infer_shapes": lambda model, _: api.InferShapes(model),
    }
    if not job.given.keys() & {"inputs", "outputs", *steps}:
        raise OptionError("There is nothing to do. Add --inputs, --outputs, --mark, --shape, --fold or --infer-shapes.")
    for step, value in job.tidied(*steps).items():
        model = job.script.let("model", steps[step](model, value))
    _save_model(job, api.SaveOnnx, model, job.writes(job.get("output")))


def inspect(job: Job) -> None:
    job.script.result(api.inspect_file(job.get("path"), **job.tidied("nodes", *flags.LOADING.options)))


def doctor(job: Job) -> None:
    parts = [[part.lower() for part in job.get("parts")]] if job.given.get("parts") else []
    job.script.result(api.diagnose(*parts, **job.take("timeout")), is_verdict=True)
