"""Time safe FP16 beside casting every node to FP16, and beside the other precisions. Needs a GPU.

    python -m benchmarks.precision_speed FOLDER [NAME ...]

FOLDER comes from `benchmarks.trained_export`. Each model is built for the shapes of its first feed.
"""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.timing import milliseconds
from trtkit import CreateTrtGraph, LoadOnnx, TrtRunner

TARGET = 1.1
ALL_CAST, SAFE = "all cast", "FP16"


def measure(folder: Path, others: list[str]) -> str:
    model, feed = LoadOnnx(folder / "model.onnx"), dict(np.load(folder / "feed0.npz"))
    options = {"input_shapes": {name: array.shape for name, array in feed.items()}, "cache": False}
    with mock.patch("trtkit.precision.plan.keep_in_fp32", return_value={}):
        graphs = {ALL_CAST: CreateTrtGraph(model, precision="FP16", **options)()}
    graphs[SAFE] = CreateTrtGraph(model, precision="FP16", **options)()
    graphs |= {precision: CreateTrtGraph(model, precision=precision, data=feed, **options)() for precision in others}
    with contextlib.ExitStack() as active:
        runners = {name: active.enter_context(TrtRunner(graph)).infer for name, graph in graphs.items()}
        ms = {name: float(np.median(times)) for name, times in milliseconds(runners, [feed], calls=30).items()}
    ratio = ms[SAFE] / ms[ALL_CAST]
    cells = [folder.name, *(f"{time:.3f}" for time in ms.values()), f"{ratio:.2f}{' MISSED' * (ratio > TARGET)}"]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    root, others = Path(sys.argv[1]), ["FP32", "BF16", "INT8", "FP8"]
    print(f"| model | {' | '.join([ALL_CAST, SAFE, *others])} | FP16 over all cast |\n{'| --- ' * 8}|")
    for name in sys.argv[2:] or sorted(path.parent.name for path in root.glob("*/model.onnx")):
        print(measure(root / name, others), flush=True)
