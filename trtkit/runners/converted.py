"""Run a `TrtGraph`, on the GPU or in emulation on the CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from trtkit.errors import MissingPackageError, NoGpuError, RunError
from trtkit.feeds import FeedChecker
from trtkit.graph.program import Step
from trtkit.graph.trt_graph import TrtGraph
from trtkit.loaders.base import Source
from trtkit.loaders.graph import check_graph_source, resolve_graph
from trtkit.runners.base import Activation, Runner

if TYPE_CHECKING:
    from trtkit.runners.pipeline import Executor


def has_gpu() -> bool:
    """Whether there is a GPU for `TrtRunner`."""
    try:
        from trtkit.trt.cuda import first_gpu

        first_gpu()
    except (MissingPackageError, NoGpuError):
        return False
    return True


class _GraphRunner(Runner):
    _works_in_background = False

    def __init__(self, trt_graph: Source[TrtGraph], *, name: str | None = None) -> None:
        super().__init__(name=name)
        check_graph_source(trt_graph, type(self).__name__)
        self._source = trt_graph

    def _open(
        self, graph: TrtGraph, open_engine: Callable[[Step], Executor], precision: str, cleanup: contextlib.ExitStack
    ) -> Activation:
        from trtkit.runners.pipeline import Pipeline

        pipeline = Pipeline(graph, open_engine)
        cleanup.callback(pipeline.close)
        planned, cutoffs = graph.program.shapes, graph.program.cutoffs
        typical = {name: ranges[0].opt for name, ranges in planned.items()}
        check, start = FeedChecker(graph.accepts), pipeline.start if self._works_in_background else None
        return Activation(
            graph.inputs,
            graph.outputs,
            pipeline.run,
            precision,
            typical,
            check,
            start,
            cutoffs,
            planned,
            pipeline.trace,
        )


class TrtRunner(_GraphRunner):
    """Runs a `TrtGraph` on the GPU. Without one it raises; it never falls back."""

    _works_in_background = True

    def _activate(self, cleanup: contextlib.ExitStack) -> Activation:
        from trtkit.onnx.convolutions import has_fp32_convolution
        from trtkit.trt.cuda import first_gpu
        from trtkit.trt.engine import Engine
        from trtkit.trt.library import find_tensorrt

        gpu = first_gpu()  # before the conversion, which may take minutes
        graph = resolve_graph(self._source, "TrtRunner")
        library = find_tensorrt(graph.program.package)
        graph = graph.built_by(library)

        def open_engine(step: Step) -> Engine:
            assert step.plan is not None and step.request is not None
            ordered = library.races_in_fp32_convolutions(gpu.generation) and (
                has_fp32_convolution(step.model) if step.model.content else graph.report.precision in ("FP32", "TF32")
            )
            follows = step.request.memory_follows_shapes
            return Engine(library, gpu, step.plan, memory_follows_shapes=follows, ordered=ordered)

        return self._open(graph, open_engine, graph.report.arithmetic, cleanup)


class CpuRunner(_GraphRunner):
    """Runs the graph that the engines were built from, segment by segment, on ONNX Runtime.

    FP32 is true FP32. TF32 and FP16 round, and FP16 overflows, as on a GPU.
    """

    def _activate(self, cleanup: contextlib.ExitStack) -> Activation:
        from trtkit.precision.emulation import emulated
        from trtkit.runners.pipeline import CpuExecutor

        graph = resolve_graph(self._source, "CpuRunner")
        if not all(step.model.content for step in graph.program.steps):
            raise RunError("A plan from LoadEngine holds no model for CpuRunner to run. Use TrtRunner.")
        report = graph.report
        precision = report.precision if report.arithmetic == "TF32" else report.arithmetic
        return self._open(graph, lambda step: CpuExecutor(emulated(step.model, report.precision)), precision, cleanup)
