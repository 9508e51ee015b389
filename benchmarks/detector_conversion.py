"""Time each detector's whole conversion, engines included, beside stock tf2onnx's export alone. It needs no GPU.

    python -m benchmarks.detector_conversion FOLDER [NAME ...]

Each runs in a new process, from its start to its end. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.detectors import frozen_graph, models
from trtkit import LoadFrozenGraph

MOST_SHARE, MOST_BYTES = 0.5, 4e9
CONVERT = """
import sys, trtkit
report = trtkit.CreateTrtGraph(trtkit.LoadFrozenGraph(sys.argv[1]), precision="FP16")().report
sys.exit(len(report.segments) != 1 or bool(report.fallbacks))
"""


def measure(*arguments: str) -> tuple[float, int]:
    """Seconds, and the most memory that the process and its children held at once."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children())))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"This failed: python {' '.join(arguments)}")
    return time.perf_counter() - start, peak


def compare(name: str, folder: Path) -> bool:
    path = frozen_graph(name, folder)
    outputs = ",".join(LoadFrozenGraph(path)().output_tensors.values())
    ours, memory = measure("-c", CONVERT, str(path))
    options = ["--graphdef", str(path), "--inputs", "image_tensor:0", "--outputs", outputs, "--opset", "17"]
    stock, stock_memory = measure("-m", "tf2onnx.convert", *options, "--output", str(path.with_name("stock.onnx")))
    met = ours < MOST_SHARE * stock and memory < MOST_BYTES
    print(
        f"{name}: trtkit {ours:.1f} s, {memory / 1e9:.1f} GB; tf2onnx {stock:.1f} s, {stock_memory / 1e9:.1f} GB: "
        f"{ours / stock:.0%} of its time, targets {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met


if __name__ == "__main__":
    passed = [compare(name, Path(sys.argv[1])) for name in sys.argv[2:] or models()["NAMES"]]
    sys.exit(0 if all(passed) else 1)
