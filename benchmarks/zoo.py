"""Convert many kinds of model, check each against its source, and print a table. Exits with 1 if any fails.

python -m benchmarks.zoo [NAME ...] [--basic-pitch PACKAGE_FOLDER] [--export FOLDER]
python -m benchmarks.zoo [NAME ...] --replay FOLDER
"""

from __future__ import annotations

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.zoo_models import LARGEST, MODELS, Feeds, Model, Places
from trtkit import (
    Comparator,
    ConversionError,
    CpuRunner,
    CreateTrtGraph,
    LoadOnnx,
    OnnxFromTf,
    OnnxRunner,
    RunResults,
    SaveOnnx,
    TfRunner,
    TrtRunner,
    has_gpu,
)

HEADER = """\
| model | precision | engines | segments | arithmetic in engines | seconds to convert | verdict |
| --- | --- | --- | --- | --- | --- | --- |"""
LEAST_CHANGE = 0.05
MOST_SECONDS = 1200


def answers(model: Model) -> RunResults:
    """The source's, which must depend on the input for a check to mean anything."""
    runner = OnnxRunner if isinstance(model.source, LoadOnnx) else TfRunner
    results = RunResults.record(runner(model.source), model.feeds)
    for name, first in results[0].items():
        if first.dtype.kind == "f":
            change = np.std(first - results[1][name]) / np.std(first)
            assert change > LEAST_CHANGE, f"{name} changes by only {change:.2%} of its spread with the input"
    return results


def check(name: str, source: Any, feeds: Feeds, expected: RunResults) -> bool:
    source()  # loading is not timed
    passed = True
    for precision in ("FP32",) if name in LARGEST else ("FP32", "FP16"):
        start = time.perf_counter()
        graph = CreateTrtGraph(source, precision=precision, data=feeds, on_new_shape="error", cache=False)()
        seconds, report = time.perf_counter() - start, graph.report
        runner = TrtRunner(graph) if has_gpu() else CpuRunner(graph)
        comparison = Comparator().compare(expected, RunResults.record(runner, feeds))
        share = f"{'up to ' * report.flop_share_is_bound}{math.floor(report.flop_share * 1000) / 1000:.1%}"
        verdict = "passes" if comparison else "FAILS"
        cells = name, precision, report.engines, len(report.segments), share, f"{seconds:.1f}", verdict
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        if report.fallbacks:
            print(report, file=sys.stderr)
        if not comparison:
            print(comparison, file=sys.stderr)
            passed = False
    return passed


def export(model: Model, folder: Path) -> None:
    try:
        onnx_model = model.source() if isinstance(model.source, LoadOnnx) else OnnxFromTf(model.source)()
    except ConversionError as error:
        sys.exit(f"{folder.name} cannot run without TensorFlow: {error}")
    folder.mkdir(parents=True, exist_ok=True)
    SaveOnnx(onnx_model, folder / "model.onnx")()
    RunResults(model.feeds).save(folder / "feeds.results")
    answers(model).save(folder / "answers.results")


def run_here(name: str, arguments: argparse.Namespace) -> bool:
    if arguments.replay:
        folder = arguments.replay / name
        feeds, expected = (RunResults.load(folder / f"{part}.results") for part in ("feeds", "answers"))
        return check(name, LoadOnnx(folder / "model.onnx"), list(feeds), expected)
    with tempfile.TemporaryDirectory() as scratch:
        model = MODELS[name](Places(Path(scratch), arguments.basic_pitch))
        if arguments.export:
            export(model, arguments.export / name)
            return True
        return check(name, model.source, model.feeds, answers(model))


def run_apart(name: str) -> bool:
    command = [sys.executable, "-m", "benchmarks.zoo", *sys.argv[1:], "--here", name]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=MOST_SECONDS)
        rows, fault = done.stdout, done.returncode and f"exit status {done.returncode}"
    except subprocess.TimeoutExpired:
        rows, fault = "", f"no end in {MOST_SECONDS} s"
    if fault and "FAILS" not in rows:
        rows += f"| {name} | | | | | | FAILS: {fault} |\n"
    print(rows, end="", flush=True)
    return not fault


def run_all(arguments: argparse.Namespace) -> bool:
    names, workers = arguments.names or list(MODELS), 1
    if arguments.replay:
        names = arguments.names or sorted(path.parent.name for path in arguments.replay.glob("*/model.onnx"))
        workers = max(1, len(os.sched_getaffinity(0)) // 2)
    if not names:
        sys.exit(f"{arguments.replay} holds no models. Write them with --export.")
    if not arguments.export:
        print(f"Checked on {'TrtRunner' if has_gpu() else 'CpuRunner'}.\n\n{HEADER}", flush=True)
    with ThreadPoolExecutor(workers) as pool:
        return all(list(pool.map(run_apart, names)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--basic-pitch", type=Path, help="the folder of the basic_pitch package, if not installed")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--export", type=Path, help="write each model as ONNX, with feeds and answers")
    mode.add_argument("--replay", type=Path, help="convert and check an export in parallel, without TensorFlow")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}. Choose from {', '.join(MODELS)}.")
    sys.exit(not (run_here(arguments.here, arguments) if arguments.here else run_all(arguments)))
