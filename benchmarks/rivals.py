"""What `TrtRunner` is timed beside: Polygraphy on the same engines, and an engine with nothing around it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from trtkit import TrtGraph
from trtkit.graph.program import Step

Infer = Callable[[dict[str, Any]], Any]


def polygraphy_runner(graph: TrtGraph, step: Step) -> Any:
    import polygraphy.config

    polygraphy.config.USE_TENSORRT_RTX = graph.program.package == "tensorrt_rtx"
    from polygraphy.backend import onnxrt, trt
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.ERROR
    if step.plan is None:
        return onnxrt.OnnxrtRunner(onnxrt.SessionFromOnnx(step.model.content))
    return trt.TrtRunner(trt.EngineFromBytes(bytes(step.plan)))


@contextlib.contextmanager
def polygraphy(graph: TrtGraph) -> Iterator[Infer]:
    """It does not partition, so a graph in segments is one of its runners for each."""
    with contextlib.ExitStack() as active:
        runners = [(step, active.enter_context(polygraphy_runner(graph, step))) for step in graph.program.steps]

        def chained(feed: dict[str, Any]) -> dict[str, Any]:
            values = dict(feed)
            for step, runner in runners:
                values |= runner.infer({name: values[name] for name in step.inputs})
            return {name: values[name] for name in graph.program.outputs}

        yield runners[0][1].infer if len(runners) == 1 else chained


@contextlib.contextmanager
def bare_replay(
    graph: TrtGraph, feed: dict[str, Any], *, guarded: bool = True
) -> Iterator[tuple[Infer, Infer, dict[str, Any]]]:
    """A launch of the engine's CUDA graph and the wait for it; the same with the least copying; the feed on the GPU.

    The engine has one input. Unless `guarded`, its kernels overlap even where that makes answers wrong.
    """
    from trtkit.trt.cuda import driver, first_gpu
    from trtkit.trt.lane import Lane, Role
    from trtkit.trt.library import find_tensorrt
    from trtkit.trt.loaded import LoadedPlan
    from trtkit.trt.terms import Terms
    from trtkit.trt.workbench import Workbench

    library, gpu = find_tensorrt(), first_gpu()
    role = Role(None, replays=True, specialised=True, ordered=guarded and library.races(gpu.generation))
    with (
        gpu,
        contextlib.closing(Workbench(library, gpu)) as bench,
        contextlib.closing(LoadedPlan(library, gpu, graph.plans[0])) as plan,
        contextlib.closing(Lane(plan, bench, role)) as lane,
    ):
        for terms in (Terms(), Terms(), Terms(on_gpu=frozenset(graph.program.outputs))):
            lane.start((), feed, terms)
            lane.finish(terms)
        alone, with_download, stream = lane._graphs[False], lane._graphs[True], lane._stream
        ((name, target),) = lane._binding.inputs.on_device().items()
        address, size = target.address, target.nbytes

        def replay(_: object) -> None:
            driver.cuGraphLaunch(alone, stream)
            driver.cuStreamSynchronize(stream)

        def replay_with_copies(feed: dict[str, Any]) -> None:
            driver.cuMemcpyHtoDAsync(address, feed[name], size, stream)
            driver.cuGraphLaunch(with_download, stream)
            driver.cuStreamSynchronize(stream)

        yield replay, replay_with_copies, lane.copy_feed()
