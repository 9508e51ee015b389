"""Time `TrtRunner` beside Polygraphy's and bare CUDA-graph replay, on the same FP16 engine, NumPy in and NumPy out.

    python -m benchmarks.latency FOLDER

FOLDER comes from `benchmarks.export`. The exit status is 1 if an answer is wrong or a target is missed.
"""

from __future__ import annotations

import itertools
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.networks import photographs, sentences
from benchmarks.rivals import bare_replay, polygraphy
from benchmarks.timing import milliseconds
from trtkit import Comparator, CreateTrtGraph, FunctionRunner, LoadOnnx, OnnxRunner, ShapeRange, TrtGraph, TrtRunner
from trtkit.trt.cuda import first_gpu

ABOVE_REPLAY_MS = 0.07
TIMES_POLYGRAPHY = {("ResNet50", 1): 2.5, ("MobileNetV2", 1): 3, ("ResNet50", 32): 1.5}
Feeds = list[dict[str, Any]]


def classifier(folder: Path, name: str, batch: int) -> CreateTrtGraph:
    shapes = {"image": (batch, 224, 224, 3)}
    return CreateTrtGraph(LoadOnnx(folder / f"{name}.onnx"), precision="FP16", input_shapes=shapes)


def minilm(folder: Path) -> CreateTrtGraph:
    shapes = dict.fromkeys(sentences([1])[0], ShapeRange((1, 1), (1, 64), (1, 256)))
    return CreateTrtGraph(LoadOnnx(folder / "MiniLM.onnx"), precision="FP16", input_shapes=shapes)


def show(title: str, times: dict[str, np.ndarray]) -> dict[str, float]:
    print(title)
    for name, values in times.items():
        print(f"  {name}: {np.median(values):.3f} ms (p99 {np.percentile(values, 99):.3f}, mean {values.mean():.3f})")
    return {name: float(np.median(values)) for name, values in times.items()}


def target(what: str, value: float, least: float = -np.inf, most: float = np.inf) -> bool:
    met = least <= value <= most
    print(f"  {what}: {value:.3f}, target {least if most == np.inf else most} {'met' if met else 'MISSED'}")
    return met


def is_right(graph: TrtGraph, path: Path, ours: TrtRunner, theirs: Any, feeds: Feeds) -> bool:
    against = OnnxRunner(LoadOnnx(path)), FunctionRunner(theirs, name="Polygraphy")
    wrong = [result for other in against if not (result := Comparator().run([other, ours], feeds))]
    print(*wrong or ["  agrees with ONNX Runtime in FP32 and with Polygraphy"], sep="\n")
    return not wrong and graph.report.engines == 1 and not graph.report.fallbacks


def between_results(runner: TrtRunner, feeds: Feeds, calls: int) -> np.ndarray:
    """Milliseconds a feed through `infer_many`, over each three in a row, since three calls are in flight."""
    ends = [time.perf_counter() for _ in runner.infer_many(itertools.islice(itertools.cycle(feeds), calls))]
    return np.diff(ends[9:-3:3]) * 1e3 / 3


def measure_classifier(folder: Path, name: str, batch: int) -> bool:
    graph = classifier(folder, name, batch)()
    feeds = [{"image": photographs(batch, 224, seed)} for seed in range(1, 5)]
    with (
        TrtRunner(graph) as ours,
        polygraphy(graph) as theirs,
        bare_replay(graph, feeds[0]) as (replay, replay_with_copies, on_gpu),
        bare_replay(graph, feeds[0], guarded=False) as (unguarded, _, _),
    ):
        pinned = ours.pinned_inputs()
        pinned["image"][...] = feeds[0]["image"]
        contenders = {
            "trtkit": ours.infer,
            "one array again and again": lambda _: ours.infer(feeds[0]),  # which stays in the CPU's cache
            "pinned": lambda _: ours.infer(pinned),
            "on the GPU": lambda _: ours.infer(on_gpu, on_gpu=True),
            "replay": replay,
            "replay with kernels that overlap": unguarded,
            "replay with CUDA's own copies": replay_with_copies,
            "Polygraphy": theirs,
        }
        times = milliseconds(contenders, feeds, max(200 // batch, 25))
        ms = show(f"{name}, batch {batch}", times | {"infer_many": between_results(ours, feeds, 400)})
        met = [is_right(graph, folder / f"{name}.onnx", ours, theirs, feeds[: max(4 // batch, 1)])]
    if batch == 1:
        met.append(target("ms above replay", ms["trtkit"] - ms["replay"], most=ABOVE_REPLAY_MS))
    met.append(target("infer, times Polygraphy", ms["Polygraphy"] / ms["trtkit"], TIMES_POLYGRAPHY[name, batch]))
    if batch == 32:
        met.append(target("infer_many, times Polygraphy", ms["Polygraphy"] / ms["infer_many"], 2))
        met.append(target("infer_many over replay", ms["infer_many"] / ms["replay"], most=1.1))
    return all(met)


def measure_minilm(folder: Path, lengths: range) -> bool:
    """Both have met each length before the clock starts, since TensorRT-RTX compiles for it."""
    graph, feeds = minilm(folder)(), sentences(np.random.default_rng(0).permutation(lengths).tolist())
    with TrtRunner(graph) as ours, TrtRunner(graph, cuda_graphs=0) as plain, polygraphy(graph) as theirs:
        for feed in feeds:
            ours.warm_up(feed)
            plain.infer(feed)
        contenders = {"trtkit": ours.infer, "with no CUDA graph": plain.infer, "Polygraphy": theirs}
        times = milliseconds(contenders, feeds, len(feeds), rounds=1000 // len(feeds))
        ms = show(f"MiniLM, {len(feeds)} lengths from {lengths[0]} to {lengths[-1]} in turn", times)
        right = is_right(graph, folder / "MiniLM.onnx", ours, theirs, feeds[:4] + feeds[-4:])
    return target("times Polygraphy", ms["Polygraphy"] / ms["trtkit"], 2) and right


if __name__ == "__main__":
    print(first_gpu().name)
    root = Path(sys.argv[1])
    passed = [measure_classifier(root, *case) for case in TIMES_POLYGRAPHY]
    passed += [measure_minilm(root, lengths) for lengths in (range(8, 64), range(8, 168))]
    sys.exit(0 if all(passed) else 1)
