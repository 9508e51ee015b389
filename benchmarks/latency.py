"""Time `TrtRunner` beside Polygraphy's on the same FP16 engine, NumPy in and NumPy out.

    python -m benchmarks.latency FOLDER

FOLDER comes from `benchmarks.export`. The exit status is 1 if an answer is wrong or a target is missed.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.networks import photographs
from benchmarks.timing import milliseconds
from trtkit import Comparator, CreateTrtGraph, FunctionRunner, LoadOnnx, OnnxRunner, TrtGraph, TrtRunner
from trtkit.trt.cuda import first_gpu

# The model, its batch, and how many times faster than Polygraphy it must be.
CASES = [("ResNet50", 1, 2.5), ("MobileNetV2", 1, 3.0), ("ResNet50", 8, None), ("ResNet50", 32, None)]
CALLS = 200


def polygraphy_runner(graph: TrtGraph) -> Any:
    import polygraphy.config

    polygraphy.config.USE_TENSORRT_RTX = graph.program.package == "tensorrt_rtx"
    from polygraphy.backend import trt
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.ERROR
    return trt.TrtRunner(trt.EngineFromBytes(graph.plans[0]))


def measure(path: Path, batch: int, target: float | None) -> bool:
    model = LoadOnnx(path)
    graph = CreateTrtGraph(model, precision="FP16", input_shapes={"image": (batch, 224, 224, 3)})()
    feeds = [{"image": photographs(batch, 224, seed)} for seed in range(1, 5)]
    with TrtRunner(graph) as ours, polygraphy_runner(graph) as theirs:
        reference = OnnxRunner(model)
        right = Comparator().run([reference, ours], feeds)
        same = Comparator().run([ours, FunctionRunner(theirs.infer, name="Polygraphy")], feeds)
        times = milliseconds({"trtkit": ours.infer, "Polygraphy": theirs.infer}, feeds, max(CALLS // batch, 25))

    medians = {name: np.median(values) for name, values in times.items()}
    ratio = medians["Polygraphy"] / medians["trtkit"]
    whole = graph.report.engines == 1 and not graph.report.fallbacks
    figures = ", ".join(f"{name} {medians[name]:.3f} ms (p99 {np.percentile(times[name], 99):.3f})" for name in times)
    verdict = "" if target is None else f", target {target}x {'met' if ratio >= target else 'MISSED'}"
    print(f"{path.stem}, batch {batch}, {graph.report.tensorrt}: {figures}: {ratio:.2f}x{verdict}")
    print(f"  one engine: {whole}; agrees with ONNX Runtime in FP32: {bool(right)}; with Polygraphy: {bool(same)}")
    for comparison in (right, same):
        if not comparison:
            print(comparison)
    return bool(whole and right and same and ratio >= (target or 1))


if __name__ == "__main__":
    print(first_gpu().name)
    passed = [measure(Path(sys.argv[1]) / f"{name}.onnx", batch, target) for name, batch, target in CASES]
    sys.exit(0 if all(passed) else 1)
