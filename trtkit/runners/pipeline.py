"""Run a `TrtGraph` step by step. `CpuRunner` and `TrtRunner` differ only in how they open an engine step."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from trtkit.errors import ShapeError
from trtkit.graph.program import Program, Step
from trtkit.graph.report import Report
from trtkit.graph.trt_graph import TrtGraph
from trtkit.runners.executors import AfterTensorFlow, Executor, OpenEngine, TfExecutor, open_step
from trtkit.runners.recent import Recent
from trtkit.runners.spans import Span, Trace
from trtkit.tensors import Shape, ShapeRange, Tensors, public_name
from trtkit.trt.terms import Pending, Terms


class Mode(NamedTuple):
    """How a call of the whole graph is made."""

    on_gpu: bool = False  # the engines leave the results there
    overlapped: bool = False  # the caller may change the feed before it waits
    trace: Trace | None = None


_PLAIN = Mode()
_UNTRACED = [Mode(on_gpu, overlapped) for on_gpu in (False, True) for overlapped in (False, True)]


class _InnerShapeError(ShapeError):
    """The inputs are in range, but a tensor between two steps is not."""


class _Stage(NamedTuple):
    executor: Executor
    inputs: tuple[str, ...]
    shapes: Mapping[str, ShapeRange]  # to check before it runs
    spent: list[str]  # what no later step reads


class _OpenProgram:
    def __init__(self, program: Program, graph: TrtGraph, open_engine: OpenEngine) -> None:
        self._program = program
        self._stages: list[_Stage] = []
        self._outputs = [(name, public_name(name)) for name in program.outputs]
        self._trimming = program.trimming if program.trimming.scalars else None
        # A plan from elsewhere may keep the ":0" on its inputs.
        self._numbered_inputs = [name for name in program.steps[0].inputs if name != public_name(name)]
        self._terms = {mode: _terms(program, mode) for mode in _UNTRACED}
        kept = program.outputs.keys() | program.trimming.scalars
        last_use = {name: step for step in program.steps for name in step.inputs if name not in kept}
        with contextlib.ExitStack() as cleanup:
            after_tensorflow = False
            for step, segment in zip(program.steps, program.report.segments, strict=True):
                executor: Executor
                shapes: Mapping[str, ShapeRange]
                if segment.backend == "tensorflow":
                    after_tensorflow, executor, shapes = True, TfExecutor(step.model), {}
                elif after_tensorflow and step.plan is not None:
                    executor, shapes = AfterTensorFlow(step, graph, open_engine), {}
                else:
                    executor, shapes = open_step(step, open_engine), step.shapes
                cleanup.callback(executor.close)
                spent = [name for name in step.inputs if last_use.get(name) is step]
                self._stages.append(_Stage(executor, step.inputs, shapes, spent))
            self.close = cleanup.pop_all().close
        self._alone = self._stages[0].executor if len(self._stages) == 1 and not self._numbered_inputs else None

    def start(self, feed: Tensors, mode: Mode) -> Pending:
        terms = self._terms.get(mode) or self._traced_terms(mode)
        if self._alone is not None and len(feed) == len(self._stages[0].inputs):
            values, pending = None, self._alone.start(feed, terms[0])
        else:
            values, pending = self._start_all(feed, terms)

        def finish() -> Tensors:
            results = pending() if values is None else values | pending()
            if self._trimming is not None:
                self._trimming.apply(results)
            return {public: results[name] for name, public in self._outputs}

        return finish

    def _start_all(self, feed: Tensors, all_terms: list[Terms]) -> tuple[Tensors, Pending]:
        values = dict(feed)
        for name in self._numbered_inputs:
            values[name] = feed[public_name(name)]
        pending: Pending = dict
        for (executor, inputs, shapes, spent), terms in zip(self._stages, all_terms, strict=True):
            values.update(pending())
            for name, planned in shapes.items():
                if values[name].shape not in planned:
                    raise _InnerShapeError(
                        f"Tensor {public_name(name)!r} has shape {values[name].shape}, but the engine that takes it "
                        f"was built for {planned}. Keep the nodes that read it out of TensorRT with exclude=."
                    )
            pending = executor.start({name: values[name] for name in inputs}, terms)
            for name in spent:
                del values[name]
        return values, pending

    def _traced_terms(self, mode: Mode) -> list[Terms]:
        assert mode.trace is not None
        mode.trace.begin(self._program.report)
        return [terms._replace(note=mode.trace.noter(index)) for index, terms in enumerate(self._terms[_PLAIN])]


def _terms(program: Program, mode: Mode) -> list[Terms]:
    """A tensor that only engines read stays on the GPU."""
    on_host = program.trimming.scalars | (set() if mode.on_gpu else program.outputs.keys())
    for step in program.steps:
        on_host |= _read_on_host(step)
    return [
        Terms(frozenset(step.outputs) - on_host, mode.overlapped and step is program.steps[-1])
        for step in program.steps
    ]


def _read_on_host(step: Step) -> set[str]:
    if step.request is None:
        return set(step.inputs)
    return {*step.request.values, *filter(None, [step.exact])}


class Pipeline:
    """Picks the program that suits each feed's shapes, and keeps it open."""

    def __init__(self, graph: TrtGraph, open_engine: OpenEngine) -> None:
        self._graph, self._open_engine = graph, open_engine
        self._names = list(graph.accepts)
        self._planned = _OpenProgram(graph.program, graph, open_engine)
        self._others: Recent[_OpenProgram] = Recent()
        self._last_planned: list[Shape] | None = None

    def run(self, feed: Tensors) -> Tensors:
        return self.start(feed, _PLAIN)()

    def trace(self, feed: Tensors) -> tuple[Report, list[Span]]:
        self.start(feed, Mode(trace=(trace := Trace())))()
        return trace.report, trace.spans

    def start(self, feed: Tensors, mode: Mode) -> Pending:
        shapes = [feed[name].shape for name in self._names]
        if shapes == self._last_planned or self._is_planned(shapes):
            try:
                return self._planned.start(feed, mode)
            except _InnerShapeError:
                if self._graph.source is None:
                    raise
                self._last_planned = None
        return self._others.start(tuple(shapes), lambda: self._open_for(shapes), lambda other: other.start(feed, mode))

    def close(self) -> None:
        try:
            self._planned.close()
        finally:
            self._others.close()

    def _is_planned(self, shapes: list[Shape]) -> bool:
        if planned := tuple(shapes) not in self._others and self._graph.program.covers(self._named(shapes)):
            self._last_planned = shapes
        return planned

    def _named(self, shapes: list[Shape]) -> dict[str, Shape]:
        return dict(zip(self._names, shapes, strict=True))

    def _open_for(self, shapes: list[Shape]) -> _OpenProgram:
        return _OpenProgram(self._graph.program_for_new_shapes(self._named(shapes)), self._graph, self._open_engine)
