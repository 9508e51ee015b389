"""Make each kernel wait for the one before it.

From Hopper on, TensorRT-RTX lets a kernel start while the last one still runs. Its convolutions and matrix products
then read a residual that is not yet written, in FP32 and FP16 alike, and most often when other work shares the GPU.
An engine that cannot be recorded gets a profiler instead, which puts an event between any two kernels.
"""

from __future__ import annotations

from typing import Any

from trtkit.trt.cuda import call, call_for_all, driver


def order_kernels(graph: Any) -> None:
    """In a recorded CUDA graph: put a full dependency beside each programmatic one.

    It goes by an empty node, as CUDA takes no second edge, and lets none be removed from a graph that allocates.
    """
    # cuda-bindings 12 has the calls with edge data under other names.
    get, add = (
        getattr(driver, f"cuGraph{name}_v2", None) or getattr(driver, f"cuGraph{name}")
        for name in ("GetEdges", "AddDependencies")
    )
    sources, targets, kinds, _ = call_for_all(get, graph, call_for_all(get, graph, 0)[-1])
    for source, target, kind in zip(sources, targets, kinds, strict=True):
        if kind.type:
            between = call(driver.cuGraphAddEmptyNode, graph, [source], 1)
            call(add, graph, [between], [target], [driver.CUgraphEdgeData()], 1)
