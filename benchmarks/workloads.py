"""Time `TrtRunner` beside Polygraphy's where the work around the engine counts. It must be slower on none.

python -m benchmarks.workloads
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx.parser

from benchmarks.rivals import polygraphy
from benchmarks.timing import milliseconds
from trtkit import Comparator, CreateTrtGraph, DataLoader, OnnxRunner, TrtRunner
from trtkit.trt.cuda import first_gpu


def many_inputs(count: int, size: int) -> str:
    names = [f"x{index}" for index in range(count)]
    return f"({', '.join(f'float[{size}] {name}' for name in names)}) => (float[] y) {{ y = Max({', '.join(names)}) }}"


def many_outputs(count: int, size: int) -> str:
    outputs = ", ".join(f"float[] y{index}" for index in range(count))
    nodes = " ".join(f"y{index + 1} = Sin(y{index})" for index in range(count - 1))
    return f"(float[{size}] x) => ({outputs}) {{ y0 = Neg(x) {nodes} }}"


def reduction(shape: str) -> str:
    return f"(float[{shape}] x) => (float[] y) {{ y = ReduceMax(x) }}"


def expansion(rows: int) -> str:
    return f"(float[{rows},1] a, float[1,1000] b) => (float[] y) {{ y = Add(a, b) }}"


def mixed(size: int) -> str:
    return f"""(float[{size}] x) => (float[] y) {{
        a = Tanh(x) skip = Add(a, x) small = ReduceMax(skip) away = Erf(small)
        b = Mul(skip, away) c = Tanh(b) y = Add(c, skip) }}"""


WORKLOADS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "tiny": (reduction("4"), np.asarray),
    "2 MB in": (reduction("500,1000"), np.asarray),
    "6 MB in": (reduction("1500,1000"), np.asarray),
    "400 MB in": (reduction("10000,10000"), np.asarray),
    "40 MB in, every other row": (reduction("10000,1000"), lambda array: np.repeat(array, 2, 0)[::2]),
    "2 MB out": (expansion(500), np.asarray),
    "8 MB out": (expansion(2000), np.asarray),
    "24 MB out": (expansion(6000), np.asarray),
    "64 MB out": (expansion(16_000), np.asarray),
    "400 MB out": (expansion(100_000), np.asarray),
    "50 small inputs": (many_inputs(50, 16), np.asarray),
    "50 inputs of 200 KB": (many_inputs(50, 50_000), np.asarray),
    "50 small outputs": (many_outputs(50, 16), np.asarray),
    "two engines around ONNX Runtime, small": (mixed(100), np.asarray),
    "two engines around ONNX Runtime, 16 MB": (mixed(4_000_000), np.asarray),
}


def measure(name: str, text: str, lay_out: Callable[[np.ndarray], np.ndarray]) -> bool:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> workload {text}')
    graph = CreateTrtGraph(model, exclude=["Erf"] * ("Erf" in text))()
    with TrtRunner(graph) as ours, polygraphy(graph) as theirs:
        feeds: list[dict[str, Any]] = [
            {name: lay_out(array) for name, array in feed.items()} for feed in DataLoader(2, inputs=ours.inputs)
        ]
        size = sum(array.nbytes for array in (*feeds[0].values(), *ours.infer(feeds[0]).values()))
        right = Comparator().run([OnnxRunner(model), ours], feeds[:1])
        times = milliseconds({"trtkit": ours.infer, "Polygraphy": theirs}, feeds, min(100, 2 + 10**8 // size), 4)
    cells = [f"{np.median(ms):.3f} ({np.percentile(ms, 99):.3f})" for ms in times.values()]
    ratio = np.median(times["Polygraphy"]) / np.median(times["trtkit"])
    print(f"| {name} | {' | '.join(cells)} | {ratio:.1f}×{'' if right else ' WRONG'} |", flush=True)  # noqa: RUF001
    return bool(right) and ratio >= 1


if __name__ == "__main__":
    print(f"{first_gpu().name}\n\n| work | trtkit | Polygraphy | faster by |\n| --- | --- | --- | --- |")
    sys.exit(0 if all([measure(name, *workload) for name, workload in WORKLOADS.items()]) else 1)  # noqa: C419
