"""Time each detector's whole conversion, engines included, beside stock tf2onnx's export alone. It needs no GPU.

    python -m benchmarks.detector_conversion FOLDER [NAME ...] [--no-tf2onnx]

Each runs in a new process, from its start to its end, with an empty cache. A second conversion is then timed in a new
process, and in the one that did the first. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.detectors import frozen_graph, models
from trtkit import LoadFrozenGraph

MOST_SHARE, MOST_BYTES, LEAST_GAIN = 0.5, 4e9, 10
CONVERT = """
import sys, time, trtkit
for _ in range(int(sys.argv[2])):
    start = time.perf_counter()
    report = trtkit.CreateTrtGraph(trtkit.LoadFrozenGraph(sys.argv[1]), precision="FP16")().report
    seconds = time.perf_counter() - start
print(seconds)
sys.exit(len(report.segments) != 1 or bool(report.fallbacks))
"""


class Run(NamedTuple):
    seconds: float
    memory: int  # the most that the process and its children held at once
    printed: str


def measure(*arguments: str, **variables: str) -> Run:
    start, peak = time.perf_counter(), 0
    command, environment = [sys.executable, *arguments], os.environ | variables
    with psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=environment
    ) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children())))
            time.sleep(0.05)
        if process.returncode:
            sys.exit(f"This failed: python {' '.join(arguments)}")
        return Run(time.perf_counter() - start, peak, process.stdout.read())


def convert(path: Path, cache: str, times: int = 1) -> Run:
    return measure("-c", CONVERT, str(path), str(times), TRTKIT_CACHE_DIR=cache, TRTKIT_CACHE_GB="20")


def compare(name: str, folder: Path, with_stock: bool) -> bool:
    path = frozen_graph(name, folder)
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as other_cache:
        first, second = convert(path, cache), convert(path, cache).seconds
        repeat = float(convert(path, other_cache, times=2).printed)
    met = first.memory < MOST_BYTES and first.seconds >= LEAST_GAIN * max(second, repeat)
    line = (
        f"{name}: trtkit {first.seconds:.1f} s, {first.memory / 1e9:.1f} GB; again in a new process {second:.2f} s "
        f"({first.seconds / second:.0f}x), in the same {repeat:.2f} s ({first.seconds / repeat:.0f}x)"
    )
    if with_stock:
        outputs = ",".join(LoadFrozenGraph(path)().output_tensors.values())
        options = ["--graphdef", str(path), "--inputs", "image_tensor:0", "--outputs", outputs, "--opset", "17"]
        stock = measure("-m", "tf2onnx.convert", *options, "--output", str(path.with_name("stock.onnx")))
        met &= first.seconds < MOST_SHARE * stock.seconds
        line += f"; tf2onnx {stock.seconds:.1f} s, {stock.memory / 1e9:.1f} GB: "
        line += f"{first.seconds / stock.seconds:.0%} of its time"
    print(f"{line}; targets {'met' if met else 'MISSED'}", flush=True)
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--no-tf2onnx", action="store_true", help="leave out stock tf2onnx, which takes minutes")
    given = parser.parse_args()
    passed = [compare(name, given.folder, not given.no_tf2onnx) for name in given.names or models()["NAMES"]]
    sys.exit(0 if all(passed) else 1)
