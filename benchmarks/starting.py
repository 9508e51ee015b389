"""Time a new process from `import trtkit` to its first result, with warm caches.

    python -m benchmarks.starting FOLDER

FOLDER comes from `benchmarks.export`. CUDA's own start is the driver's, with its context; NumPy is imported before.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.latency import classifier, minilm, target
from trtkit import SaveTrtGraph

TARGET_SECONDS = 1
PROGRAM = """
import sys, time, numpy
from cuda.bindings import driver
began = time.perf_counter()
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(0)
cuda = time.perf_counter()
from trtkit import LoadTrtGraph, TrtRunner
imported = time.perf_counter()
graph = LoadTrtGraph(sys.argv[1])()
loaded = time.perf_counter()
with TrtRunner(graph) as runner:
    entered = time.perf_counter()
    runner.infer({name: numpy.ones(runner.typical_shapes[name], spec.dtype) for name, spec in runner.inputs.items()})
    print(*numpy.diff([began, cuda, imported, loaded, entered, time.perf_counter()]))
"""


def measure(name: str, graph: object) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        SaveTrtGraph(graph, path := Path(folder, "graph"))()
        runs = [subprocess.check_output([sys.executable, "-c", PROGRAM, path]).split() for _ in range(4)]
    seconds = np.array(runs[1:], float)
    parts = zip(("CUDA", "import", "load", "enter", "first call"), np.median(seconds, axis=0), strict=True)
    print(f"{name}: {', '.join(f'{part} {time:.2f} s' for part, time in parts)}")
    return target("seconds beyond CUDA", float(np.median(seconds[:, 1:].sum(axis=1))), most=TARGET_SECONDS)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    graphs = {name: classifier(root, name, 1) for name in ("ResNet50", "MobileNetV2")} | {"MiniLM": minilm(root)}
    passed = [measure(name, graph) for name, graph in graphs.items()]
    sys.exit(0 if all(passed) else 1)
