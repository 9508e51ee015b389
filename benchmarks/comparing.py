"""Time the comparator, saved results and `OnnxRunner` beside Polygraphy and plain NumPy. Needs no GPU.

python -m benchmarks.comparing
"""

from __future__ import annotations

import contextlib
import io
import itertools
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime
import polygraphy.comparator as rival
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.logger import G_LOGGER

from benchmarks.timing import milliseconds
from trtkit import Comparator, NoInf, NoNaN, OnnxRunner, RunResults, Tolerance

TINY = '<ir_version: 8, opset_import: ["": 17]> g (float[1,8] x) => (float[1,8] y) { y = Relu(x) }'
Work = Callable[[], object]


def median_ms(contenders: dict[str, Work], between: Work = lambda: None) -> dict[str, float]:
    """They take turns. Polygraphy, which needs seconds, runs once."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for turn, (name, work) in itertools.product(range(9), contenders.items()):
        if name != "Polygraphy" or turn == 1:
            start = time.perf_counter()
            work()
            times[name].append((time.perf_counter() - start) * 1e3)
            between()
    return {name: statistics.median(taken) for name, taken in times.items()}


def row(work: str, ms: dict[str, float], faster: float | None = None, slower: float | None = None) -> None:
    gain, cost = ms["Polygraphy"] / ms["trtkit"], ms["trtkit"] / ms["plain"]
    missed = (faster and gain < faster) or (slower and cost > slower)
    verdict = "" if not (faster or slower) else "MISSED" if missed else "met"
    times = " | ".join(f"{ms[name]:.4g}" for name in ("trtkit", "Polygraphy", "plain"))
    print(f"| {work} | {times} | {gain:.0f}x | {cost:.2f}x | {verdict} |", flush=True)


def rival_results(*sides: list[dict[str, Any]]) -> Any:
    results = rival.RunResults()
    for index, side in enumerate(sides):
        results.add(side, runner_name=str(index))
    return results


def compare(work: str, reference: dict, error: float, comparator: Comparator, passes=True, precision="FP32", **targets):
    random = np.random.default_rng(1)
    candidate = {n: x + (random.random(x.shape, x.dtype) - 0.5) * error * np.abs(x) for n, x in reference.items()}

    def ours() -> None:
        assert bool(comparator.compare(reference, candidate, precision=precision)) == passes

    def theirs() -> None:
        results = rival_results([reference], [candidate])
        function = rival.SimpleCompareFunc(atol=0, rtol=error if passes else 1e-5)
        with contextlib.redirect_stdout(io.StringIO()):
            rival.Comparator.validate(results, check_inf=True)
            rival.Comparator.compare_accuracy(results, compare_func=function)

    def plain() -> None:
        for name, expected in reference.items():
            np.abs(candidate[name] - expected).max()

    ms = median_ms({"trtkit": ours, "Polygraphy": theirs, "plain": plain})
    tracemalloc.start()
    ours()
    extra = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    row(f"{work} ({extra:.1f} MB extra{', MISSED' * (extra > 16)})", ms, **targets)


def save_and_load(values: np.ndarray, folder: Path) -> None:
    results, theirs = RunResults({"y": values}), rival_results([{"y": values}])
    paths = ours_at, theirs_at, plain_at = [folder / name for name in ("ours", "theirs.json", "plain.npy")]
    saves = {
        "trtkit": lambda: results.save(ours_at),
        "Polygraphy": lambda: theirs.save(str(theirs_at)),
        "plain": lambda: np.save(plain_at, values),
    }
    row("save 400 MB", median_ms(saves, lambda: [path.unlink(missing_ok=True) for path in paths]), slower=1.5)
    row("save 400 MB over an earlier file", median_ms(saves), slower=1.5)
    loads = {
        "trtkit": lambda: RunResults.load(ours_at)[0]["y"],
        "Polygraphy": lambda: rival.RunResults.load(str(theirs_at))["0"][0]["y"],
        "plain": lambda: np.load(plain_at),
    }
    row("load 400 MB and read all of it", median_ms(loads), slower=1.5)


def infer() -> None:
    model = onnx.parser.parse_model(TINY)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    with OnnxRunner(model) as ours, OnnxrtRunner(SessionFromOnnx(model.SerializeToString())) as theirs:
        contenders = {"trtkit": ours.infer, "Polygraphy": theirs.infer, "plain": lambda feed: session.run(None, feed)}
        times = milliseconds(contenders, [{"x": np.ones((1, 8), np.float32)}], calls=1000)
    row("`infer` on a tiny model", {name: float(np.median(ms)) for name, ms in times.items()}, slower=2)


def main() -> None:
    G_LOGGER.module_severity = G_LOGGER.CRITICAL  # its printing is not what is measured
    random = np.random.default_rng(0)
    large = {"y": random.standard_normal(25_000_000, np.float32)}
    small = {f"y{i}": random.standard_normal(random.integers(10, 1000), np.float32) for i in range(2000)}
    default, stated = Comparator(), Comparator([NoNaN(), NoInf(), Tolerance(atol=1e-5, rtol=1e-3)])
    print("| work | trtkit, ms | Polygraphy, ms | plain, ms | faster than Polygraphy | of plain | target |")
    print("| --- " * 7 + "|")
    compare("25 M values", large, 1e-5, default, faster=50, slower=3)
    compare("25 M values, stated tolerance", large, 1e-4, stated, faster=50, slower=3)
    compare("25 M values, FP16's errors", large, 2e-2, default, precision="FP16", faster=50, slower=3)
    compare("25 M values, all wrong", large, 1, default, passes=False)
    compare("2,000 small outputs", small, 1e-5, default, faster=100)
    compare("2,000 small outputs, stated tolerance", small, 1e-4, stated, faster=100)
    compare("2,000 small outputs, all wrong", small, 1, default, passes=False)
    with tempfile.TemporaryDirectory() as folder:
        save_and_load(np.tile(large["y"], 4), Path(folder))
    infer()


if __name__ == "__main__":
    main()
