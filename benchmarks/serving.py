"""What Triton and `as_tf_function` add to a direct `infer`. Run `make build/triton/installed` first."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.timing import milliseconds
from tests.models import model, noise
from tests.serving.server import serving
from trtkit import CpuRunner, CreateTrtGraph, ExportTriton, TrtRunner, as_tf_function, has_gpu

SHAPES = {"small": (1, 16, 16, 3), "image": (1, 224, 224, 3), "batch": (32, 224, 224, 3)}


def measure(client, repository: Path, name: str, shape: tuple[int, ...]) -> None:
    # Next to no arithmetic, so that the rest shows.
    text = f"(float{list(shape)} x) => (float[] y) {{ y = Slice(x, start, end, axes) }}"
    graph = CreateTrtGraph(model(text, start=[0, 0], end=[16, 16], axes=[1, 2]))
    ExportTriton(graph, repository, name, cpu=not has_gpu(), backend="python")()
    client.triton.load_model(name)
    runner, feed = (TrtRunner if has_gpu() else CpuRunner)(graph), {"x": noise(*shape)}
    with as_tf_function(runner) as function:
        traced, tensor = tf.function(function), tf.constant(feed["x"])
        contenders = {
            "infer": runner.infer,
            "Triton": lambda feed: client.infer(name, feed),
            "eager": lambda _: function(tensor),
            "tf.function": lambda _: traced(tensor),
        }
        times = milliseconds(contenders, [feed], calls=3 if name == "batch" else 30)
    figures = ", ".join(f"{way} {np.median(taken):.3f}" for way, taken in times.items())
    inside = client.triton.get_inference_statistics(name).model_stats[0].inference_stats.compute_infer
    figures += f"; mean in Triton's Python process {inside.ns / inside.count / 1e6:.3f}"
    print(f"{feed['x'].nbytes / 1e6:.3f} MB on {runner.name}, median ms: {figures}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder), "--model-control-mode=explicit") as client:
        for name, shape in SHAPES.items():
            measure(client, Path(folder, "models"), name, shape)
