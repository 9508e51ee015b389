"""Convert a model above 2 GB, and measure the memory of this process and its builder together. Needs no GPU.

python -m benchmarks.large_model [PRECISION]
"""

from __future__ import annotations

import contextlib
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import helper

from trtkit import (
    Comparator,
    CpuRunner,
    CreateTrtGraph,
    LoadOnnx,
    LoadTrtGraph,
    OnnxRunner,
    RunResults,
    SaveTrtGraph,
    TrtRunner,
    has_gpu,
)

WIDTH, LAYERS = 4096, 34
SIZE = WIDTH * WIDTH * 4 * LAYERS
TARGET = 2.5


def write_model(path: Path) -> None:
    """Dense layers. Every other weight is stored transposed, as exporters leave them."""
    random, nodes, weights, last = np.random.default_rng(0), [], [], "x"
    with path.with_name("weights").open("wb") as file:
        for index in range(LAYERS):
            name = f"w{index}"
            weights.append(onnx.TensorProto(name=name, dims=[WIDTH] * 2, data_type=1, data_location="EXTERNAL"))
            for key, value in {"location": "weights", "offset": file.tell()}.items():
                weights[-1].external_data.add(key=key, value=str(value))
            (random.standard_normal((WIDTH, WIDTH), np.float32) * np.float32((2 / WIDTH) ** 0.5)).tofile(file)
            if index % 2:
                nodes.append(helper.make_node("Transpose", [name], [name := f"t{index}"]))
            nodes.append(helper.make_node("MatMul", [last, name], [f"m{index}"]))
            nodes.append(helper.make_node("Relu", [f"m{index}"], [last := f"r{index}"]))
    ends = ([helper.make_tensor_value_info(name, 1, ["N", WIDTH])] for name in ("x", last))
    graph = helper.make_graph(nodes, "layers", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


@contextlib.contextmanager
def measured(what: str) -> Iterator[None]:
    this, done, peak, start = psutil.Process(), threading.Event(), [0], time.perf_counter()

    def watch() -> None:
        while not done.wait(0.01):
            with contextlib.suppress(psutil.Error):
                peak[0] = max(peak[0], sum(each.memory_info().rss for each in [this, *this.children()]))

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    yield
    done.set()
    watcher.join()
    verdict = "met" if peak[0] <= TARGET * SIZE else "MISSED"
    print(f"| {what} | {time.perf_counter() - start:.0f} s | {peak[0] / SIZE:.2f}x | {verdict} |", flush=True)


def main(precision: str = "FP32") -> None:
    print(f"| {SIZE / 1e9:.2f} GB, {precision} | time | peak memory | target {TARGET}x |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        source, saved, runner = Path(name, "model.onnx"), Path(name, "graph"), TrtRunner if has_gpu() else CpuRunner
        write_model(source)
        with measured("run the source on OnnxRunner"):
            expected = RunResults.record(OnnxRunner(LoadOnnx(source)))
        with measured("convert and save"):
            report = SaveTrtGraph(CreateTrtGraph(LoadOnnx(source), precision=precision, cache=False), saved)().report
        with measured(f"load and run on {runner.__name__}"):
            actual = RunResults.record(runner(LoadTrtGraph(saved)))
    assert report.engines == 1 and not report.fallbacks
    Comparator().compare(expected, actual).raise_if_failed()


if __name__ == "__main__":
    main(*sys.argv[1:])
