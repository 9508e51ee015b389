"""Make each kernel wait for the one before it.

From Hopper on, TensorRT-RTX lets a kernel start while the last one still runs. Its convolutions and matrix products
then read a residual that is not yet written, in FP32 and FP16 alike, and most often when other work shares the GPU.
An engine that cannot be recorded gets a profiler instead, which puts an event between any two kernels.
"""

from __future__ import annotations

from typing import Any

from trtkit.errors import RunError
from trtkit.trt.cuda import call, call_for_all, driver


class Unorderable(RunError):
    """CUDA lets no edge be removed from a graph that allocates memory."""


def order_kernels(graph: Any) -> None:
    """In a recorded CUDA graph: turn each programmatic dependency into a full one."""
    # cuda-bindings 12 has the calls with edge data under other names.
    get, remove, add = (
        getattr(driver, f"cuGraph{name}_v2", None) or getattr(driver, f"cuGraph{name}")
        for name in ("GetEdges", "RemoveDependencies", "AddDependencies")
    )
    sources, targets, kinds, _ = call_for_all(get, graph, call_for_all(get, graph, 0)[-1])
    for source, target, kind in zip(sources, targets, kinds, strict=True):
        if kind.type:
            if status := remove(graph, [source], [target], [kind], 1)[0]:
                raise Unorderable(f"CUDA cannot keep this engine's recorded kernels from overlapping: {status.name}.")
            call(add, graph, [source], [target], [driver.CUgraphEdgeData()], 1)
