"""Run a `TrtGraph` step by step. `CpuRunner` and `TrtRunner` differ only in how they open an engine step."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from trtkit.errors import ShapeError
from trtkit.graph.program import Program, Step
from trtkit.graph.trt_graph import MOST_NEW_SHAPES, TrtGraph
from trtkit.mapped import PackedModel
from trtkit.onnx.session import Session
from trtkit.runners.spans import Span
from trtkit.tensors import Arrays, Shape, ShapeRange, public_name
from trtkit.trt.library import find_tensorrt

Pending = Callable[[], Arrays]
Review = Callable[[Arrays, Arrays], Arrays]


class Executor(Protocol):
    def start(self, feed: Arrays, review: Review | None = None) -> Pending:
        """Begin a call, and be done with the feed. The result waits for the outputs.

        `review` gets the outputs and the feed as it was, and has the last word.
        """

    def close(self) -> None: ...


class CpuExecutor:
    def __init__(self, model: PackedModel) -> None:
        self._run = Session(model).run

    def start(self, feed: Arrays, review: Review | None = None) -> Pending:
        outputs = self._run(feed)
        outputs = outputs if review is None else review(outputs, feed)
        return lambda: outputs

    def close(self) -> None:
        pass


class _TfExecutor(CpuExecutor):
    def __init__(self, model: PackedModel) -> None:
        from trtkit.tf.piece import TfSession

        session = TfSession(model)
        self._run, self._close = session.run, session.close

    def close(self) -> None:
        self._close()


class _WithStandby:
    """Runs a call again, with the exact form of NMS, where the fast form cannot vouch for its answer."""

    def __init__(self, step: Step, open_engine: Callable[[Step], Executor]) -> None:
        assert step.exact is not None and step.standby is not None
        self._flag = step.exact
        # Opened now, so that the first crowded image does not wait for its kernels.
        self._standby = open_engine(step.standby)
        try:
            self._fast = open_engine(step)
        except BaseException:
            self._standby.close()
            raise

    def start(self, feed: Arrays) -> Pending:
        return self._fast.start(feed, self._or_standby)

    def close(self) -> None:
        self._fast.close()
        self._standby.close()

    def _or_standby(self, outputs: Arrays, feed: Arrays) -> Arrays:
        return outputs if outputs.pop(self._flag) else self._standby.start(feed)()


class _InnerShapeError(ShapeError):
    """The inputs are in range, but a tensor between two steps is not."""


class _AfterTensorFlow:
    """An engine whose inputs' sizes may depend on the data. Outside its ranges, one is built for the sizes met."""

    def __init__(self, step: Step, graph: TrtGraph, open_engine: Callable[[Step], Executor]) -> None:
        self._step, self._graph, self._open_engine = step, graph, open_engine
        self._planned = _open_step(step, open_engine)
        self._others: dict[object, Executor | _WithStandby] = {}
        self._lock = threading.Lock()

    def start(self, feed: Arrays) -> Pending:
        step, graph = self._step, self._graph
        assert step.request is not None
        sizes = {name: tuple(feed[name].ravel().tolist()) for name in step.request.values}
        stray = [name for name, planned in step.shapes.items() if feed[name].shape not in planned]
        for name, (least, _, most) in step.request.values.items():
            stray += [name] * any(not a <= b <= c for a, b, c in zip(least, sizes[name], most, strict=False))
        if not stray:
            return self._planned.start(feed)
        if graph.options.on_new_shape != "build":
            raise ShapeError(
                f"For this feed, TensorFlow gives {public_name(stray[0])!r} the shape {feed[stray[0]].shape}, or sizes "
                f"that its engine was not built for: {step.shapes[stray[0]]}. Convert with on_new_shape='build'."
            )
        key = (*(array.shape for array in feed.values()), *sizes.values())
        with self._lock:
            if (executor := self._others.pop(key, None)) is None:
                from trtkit.graph.resizing import resized

                built = resized(step, feed, find_tensorrt(graph.program.package), graph.options.build_timeout)
                executor = _open_step(built, self._open_engine)
            _remember(self._others, key, executor)
        return executor.start(feed)

    def close(self) -> None:
        for executor in (self._planned, *self._others.values()):
            executor.close()


def _open_step(step: Step, open_engine: Callable[[Step], Executor]) -> Executor | _WithStandby:
    if step.standby is not None:
        return _WithStandby(step, open_engine)
    return CpuExecutor(step.model) if step.plan is None else open_engine(step)


def _remember(recent: dict[Any, Any], key: object, opened: object) -> None:
    recent[key] = opened
    if len(recent) > MOST_NEW_SHAPES:
        recent.pop(next(iter(recent))).close()


class _OpenProgram:
    def __init__(self, program: Program, graph: TrtGraph, open_engine: Callable[[Step], Executor]) -> None:
        # Each with the shapes to check before it runs.
        self._steps: list[tuple[Step, Executor | _WithStandby | _AfterTensorFlow, Mapping[str, ShapeRange]]] = []
        self._outputs = [(name, public_name(name)) for name in program.outputs]
        self._trimming = program.trimming
        # A plan from elsewhere may keep the ":0" on its inputs.
        self._numbered_inputs = [name for name in program.steps[0].inputs if name != public_name(name)]
        kept = program.outputs.keys() | program.trimming.scalars
        last_use = {name: step for step in program.steps for name in step.inputs if name not in kept}
        self._spent = {step: [name for name in step.inputs if last_use.get(name) is step] for step in program.steps}
        try:
            after_tensorflow = False
            for step, segment in zip(program.steps, program.report.segments, strict=True):
                if segment.backend == "tensorflow":
                    after_tensorflow = True
                    self._steps.append((step, _TfExecutor(step.model), {}))
                elif after_tensorflow and step.plan is not None:
                    self._steps.append((step, _AfterTensorFlow(step, graph, open_engine), {}))
                else:
                    self._steps.append((step, _open_step(step, open_engine), step.shapes))
        except BaseException:
            self.close()
            raise

    def trace(self, feed: Arrays) -> list[Span]:
        values, spans = dict(feed), []
        for index, (step, executor, _) in enumerate(self._steps):
            began = time.perf_counter()
            values.update(executor.start({name: values[name] for name in step.inputs})())
            spans.append(Span(index, "run", "", time.perf_counter() - began))
        return spans

    def start(self, feed: Arrays) -> Pending:
        values = dict(feed)
        for name in self._numbered_inputs:
            values[name] = feed[public_name(name)]
        pending: Pending = dict
        for step, executor, shapes in self._steps:
            values.update(pending())
            for name, planned in shapes.items():
                if values[name].shape not in planned:
                    raise _InnerShapeError(
                        f"Tensor {public_name(name)!r} has shape {values[name].shape}, but the engine that takes it "
                        f"was built for {planned}. Keep the nodes that read it out of TensorRT with exclude=."
                    )
            pending = executor.start({name: values[name] for name in step.inputs})
            for name in self._spent[step]:
                del values[name]

        def finish() -> Arrays:
            values.update(pending())
            self._trimming.apply(values)
            return {public: values[name] for name, public in self._outputs}

        return finish

    def close(self) -> None:
        for _, executor, _ in self._steps:
            executor.close()


class Pipeline:
    """Picks the program that suits each feed's shapes, and keeps it open."""

    def __init__(self, graph: TrtGraph, open_engine: Callable[[Step], Executor]) -> None:
        self._graph, self._open_engine = graph, open_engine
        self._names = list(graph.accepts)
        self._planned = _OpenProgram(graph.program, graph, open_engine)
        self._others: dict[tuple[Shape, ...], _OpenProgram] = {}
        self._last: tuple[tuple[Shape, ...] | None, _OpenProgram] = None, self._planned
        self._lock = threading.Lock()

    def run(self, feed: Arrays) -> Arrays:
        return self.start(feed)()

    def trace(self, feed: Arrays) -> tuple[Any, list[Span]]:
        self.run(feed)
        return self._graph.report, self._last[1].trace(feed)

    def start(self, feed: Arrays) -> Pending:
        shapes = tuple([feed[name].shape for name in self._names])
        last_shapes, program = self._last
        if shapes != last_shapes:
            covered = shapes not in self._others and self._graph.program.covers(self._named(shapes))
            program = self._planned if covered else self._for_new_shapes(shapes)
            self._last = shapes, program
        try:
            return program.start(feed)
        except _InnerShapeError:
            if program is not self._planned or self._graph.source is None:
                raise
        self._last = shapes, self._for_new_shapes(shapes)
        return self.start(feed)

    def close(self) -> None:
        with self._lock:
            for program in (self._planned, *self._others.values()):
                program.close()
            self._others.clear()

    def _named(self, shapes: tuple[Shape, ...]) -> dict[str, Shape]:
        return dict(zip(self._names, shapes, strict=True))

    def _for_new_shapes(self, shapes: tuple[Shape, ...]) -> _OpenProgram:
        with self._lock:
            program = self._others.pop(shapes, None)
            if program is None:
                built = self._graph.program_for_new_shapes(self._named(shapes))
                program = _OpenProgram(built, self._graph, self._open_engine)
            _remember(self._others, shapes, program)
            return program
