"""Run a `TrtGraph`, on the GPU or in emulation on the CPU."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast, overload

from trtkit.errors import MissingPackageError, NoGpuError, RunError, ShapeError
from trtkit.feeds import Feed, FeedChecker, check_many
from trtkit.graph.program import Step
from trtkit.graph.trt_graph import TrtGraph
from trtkit.loaders.base import Source
from trtkit.loaders.graph import check_graph_source, resolve_graph
from trtkit.runners.base import Activation, Runner, overlapped
from trtkit.runners.executors import OnnxExecutor
from trtkit.runners.pipeline import Mode, Pipeline
from trtkit.tensors import Arrays, Tensors, as_count, as_shape, by_public_name, check_input_names, format_shape
from trtkit.trt.favourites import MISSES_FOR_A_PLACE
from trtkit.trt.gpu_array import GpuArray
from trtkit.trt.library import find_tensorrt

if TYPE_CHECKING:
    from trtkit.trt.engine import Engine
    from trtkit.trt.workbench import Workbench


def has_gpu() -> bool:
    """Whether there is a GPU for `TrtRunner`."""
    try:
        from trtkit.trt.cuda import first_gpu

        first_gpu()
    except (MissingPackageError, NoGpuError):
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class _GraphActivation(Activation):
    graph: TrtGraph


class _GraphRunner(Runner):
    def __init__(self, trt_graph: Source[TrtGraph], *, name: str | None = None) -> None:
        super().__init__(name=name)
        check_graph_source(trt_graph, type(self).__name__)
        self._source = trt_graph

    @property
    def graph(self) -> TrtGraph:
        """The graph that is running."""
        return cast(_GraphActivation, self._active()).graph


def _offer(graph: TrtGraph, pipeline: Pipeline) -> dict[str, Any]:
    """What the activation of either runner has."""
    planned = graph.program.shapes
    return {
        "graph": graph,
        "inputs": graph.inputs,
        "outputs": graph.outputs,
        "run": pipeline.run,
        "trace": pipeline.trace,
        "typical_shapes": {name: ranges[0].opt for name, ranges in planned.items()},
        "planned_shapes": planned,
        "cutoffs": graph.program.cutoffs,
    }


@dataclass(frozen=True, kw_only=True)
class _GpuActivation(_GraphActivation):
    pipeline: Pipeline
    bench: Workbench


class TrtRunner(_GraphRunner):
    """Runs a `TrtGraph` on the GPU. Without one it raises; it never falls back.

    A feed may also hold tensors that are on that GPU, such as PyTorch's or CuPy's.

    Args:
        device: The GPU, as CUDA numbers them.
        cuda_graphs: The most CUDA graphs that an engine for a range of shapes keeps. Each takes about 10 MB on the
            host, and its shapes' buffers on the GPU.
    """

    def __init__(
        self, trt_graph: Source[TrtGraph], *, name: str | None = None, device: int = 0, cuda_graphs: int = 128
    ) -> None:
        super().__init__(trt_graph, name=name)
        self._device = as_count(device, "device, the GPU's number,", least=0)
        self._cuda_graphs = as_count(cuda_graphs, "cuda_graphs", least=0)

    @overload
    def infer(self, feed: Feed, *, on_gpu: Literal[False] = False) -> Arrays: ...
    @overload
    def infer(self, feed: Feed, *, on_gpu: Literal[True]) -> dict[str, GpuArray]: ...
    def infer(self, feed: Feed, *, on_gpu: bool = False) -> Tensors:
        """The outputs, as arrays that the caller owns. With `on_gpu`, each but text is a `GpuArray`."""
        if on_gpu:
            return self._start_on_gpu(feed, Mode(on_gpu=True))()
        return self._active().run(self._check(feed))

    @overload
    def infer_many(self, feeds: Iterable[Feed], *, on_gpu: Literal[False] = False) -> Iterator[Arrays]: ...
    @overload
    def infer_many(self, feeds: Iterable[Feed], *, on_gpu: Literal[True]) -> Iterator[dict[str, GpuArray]]: ...
    def infer_many(self, feeds: Iterable[Feed], *, on_gpu: bool = False) -> Iterator[Tensors]:
        """The outputs for each feed, in order. It reads two feeds ahead, to copy them while the GPU works."""
        if not on_gpu:
            return super().infer_many(feeds)
        check_many(feeds)
        self._active()
        return overlapped(self._start_on_gpu(feed, Mode(on_gpu=True, overlapped=True)) for feed in feeds)

    def pinned_inputs(self, shapes: Mapping[str, Sequence[int]] | None = None) -> Arrays:
        """A new feed of zeros to fill, which the GPU reads with no copy on the host. After the block it is ordinary.

        Args:
            shapes: By input. The others get the shape that their engine is tuned for.
        """
        active = self._gpu_activation()
        given = by_public_name({} if shapes is None else shapes, "shapes")
        check_input_names(given, active.inputs, "shapes")
        feed = {}
        for name, spec in active.graph.accepts.items():
            shape = as_shape(given.get(name, active.typical_shapes[name]), f"The shape of {name!r}")
            if not spec.admits(shape):
                raise ShapeError(f"Input {name!r} takes {format_shape(spec.shape)}, not {shape}. Change `shapes`.")
            feed[name] = active.bench.pinner.zeros(shape, spec.dtype)
        return feed

    def warm_up(self, feed: Feed) -> None:
        """Compile the kernels and record the CUDA graph for this feed's shapes now, rather than while serving."""
        active = self._gpu_activation()
        for _ in active.graph.program.steps:  # which are specialised one at a time
            active.bench.background.wait()
            for _ in range(MISSES_FOR_A_PLACE):
                self.infer(feed)
        active.bench.background.wait()

    def _activate(self, cleanup: contextlib.ExitStack) -> Activation:
        from trtkit.trt.cuda import find_gpu
        from trtkit.trt.foreign import as_tensor
        from trtkit.trt.workbench import Workbench

        gpu = find_gpu(self._device)  # before the conversion, which may take minutes
        graph = resolve_graph(self._source, "TrtRunner")
        library = find_tensorrt(graph.program.package)
        graph = graph.built_by(library)
        bench = cleanup.enter_context(contextlib.closing(Workbench(library, gpu)))
        pipeline = Pipeline(graph, functools.partial(self._open_engine, bench, graph.report.precision))
        cleanup.callback(pipeline.close)
        return _GpuActivation(
            **_offer(graph, pipeline),
            precision=graph.report.arithmetic,
            check=FeedChecker(graph.accepts, functools.partial(as_tensor, gpu)),
            start=functools.partial(pipeline.start, mode=Mode(overlapped=True)),
            pipeline=pipeline,
            bench=bench,
        )

    def _open_engine(self, bench: Workbench, precision: str, step: Step) -> Engine:
        from trtkit.trt.engine import Engine

        assert step.plan is not None and step.request is not None
        at_risk = bench.library.misspecialises_fp32_convolutions(bench.gpu.generation)
        general = at_risk and _convolves_in_fp32(step, precision)
        follows = step.request.memory_follows_shapes
        return Engine(bench, step.plan, memory_follows_shapes=follows, general=general, graphs=self._cuda_graphs)

    def _gpu_activation(self) -> _GpuActivation:
        return cast(_GpuActivation, self._active())

    def _start_on_gpu(self, feed: Feed, mode: Mode) -> Callable[[], Tensors]:
        active = self._gpu_activation()
        pending, upload = active.pipeline.start(self._check(feed), mode), active.bench.arrays.upload
        return lambda: {
            name: array if isinstance(array, GpuArray) or array.dtype == object else upload(array)
            for name, array in pending().items()
        }


def _convolves_in_fp32(step: Step, precision: str) -> bool:
    if step.fp32_convolution is not None:
        return step.fp32_convolution
    if not step.model.content:
        return precision in ("FP32", "TF32")
    from trtkit.onnx.convolutions import has_fp32_convolution

    return has_fp32_convolution(step.model)


class CpuRunner(_GraphRunner):
    """Runs the graph that the engines were built from, segment by segment, on ONNX Runtime.

    FP32 is true FP32. TF32 and FP16 round, and FP16 overflows, as on a GPU.
    """

    def _activate(self, cleanup: contextlib.ExitStack) -> Activation:
        from trtkit.precision.emulation import emulated

        graph = resolve_graph(self._source, "CpuRunner")
        if not all(step.model.content for step in graph.program.steps):
            raise RunError("A plan from LoadEngine holds no model for CpuRunner to run. Use TrtRunner.")
        report = graph.report
        pipeline = Pipeline(graph, lambda step: OnnxExecutor(emulated(step.model, report.precision)))
        cleanup.callback(pipeline.close)
        precision = report.precision if report.arithmetic == "TF32" else report.arithmetic
        return _GraphActivation(**_offer(graph, pipeline), precision=precision, check=FeedChecker(graph.accepts))
