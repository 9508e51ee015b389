"""The ways to run one step of a converted graph."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Protocol

import numpy as np

from trtkit.errors import RunError, ShapeError
from trtkit.graph.program import Step
from trtkit.graph.trt_graph import TrtGraph
from trtkit.mapped import PackedModel
from trtkit.runners.recent import Recent
from trtkit.tensors import Arrays, Tensors, public_name
from trtkit.trt.library import find_tensorrt
from trtkit.trt.terms import CLOSED, Pending, Terms


class Executor(Protocol):
    def start(self, feed: Tensors, terms: Terms) -> Pending:
        """Begin a call. The result waits for the outputs."""

    def close(self) -> None: ...


OpenEngine = Callable[[Step], Executor]


class _OnCpu:
    _run: Callable[[Arrays], Arrays]

    def start(self, feed: Tensors, terms: Terms) -> Pending:
        began = time.perf_counter()
        outputs = self._run({name: np.asarray(array) for name, array in feed.items()})
        if terms.note is not None:
            terms.note("run", "", time.perf_counter() - began)
        outputs = outputs if terms.review is None else terms.review(outputs, feed)
        return lambda: outputs

    def close(self) -> None:
        self._run = _refuse  # frees the model, though a half-read `infer_many` may keep this object


def _refuse(feed: Arrays) -> Arrays:
    raise RunError(CLOSED)


class OnnxExecutor(_OnCpu):
    def __init__(self, model: PackedModel) -> None:
        from trtkit.onnx.session import Session

        self._run = Session(model).run


class TfExecutor(_OnCpu):
    def __init__(self, model: PackedModel) -> None:
        from trtkit.tf.piece import TfSession

        self._session = TfSession(model)
        self._run = self._session.run

    def close(self) -> None:
        super().close()
        self._session.close()


class _WithStandby:
    """Runs a call again, with the exact form of NMS, where the fast form cannot vouch for its answer."""

    def __init__(self, step: Step, open_engine: OpenEngine) -> None:
        assert step.exact is not None and step.standby is not None
        self._flag = step.exact
        # Opened now, so that the first crowded image does not wait for its kernels.
        self._standby = open_engine(step.standby)
        try:
            self._fast = open_engine(step)
        except BaseException:
            self._standby.close()
            raise

    def start(self, feed: Tensors, terms: Terms) -> Pending:
        def or_standby(outputs: Tensors, feed: Tensors) -> Tensors:
            return outputs if outputs.pop(self._flag) else self._standby.start(feed, terms)()

        return self._fast.start(feed, Terms(terms.on_gpu, terms.overlapped, or_standby, terms.note))

    def close(self) -> None:
        try:
            self._fast.close()
        finally:
            self._standby.close()


class AfterTensorFlow:
    """An engine whose inputs' sizes may depend on the data. Outside its ranges, one is built for the sizes met."""

    def __init__(self, step: Step, graph: TrtGraph, open_engine: OpenEngine) -> None:
        self._step, self._graph, self._open_engine = step, graph, open_engine
        self._planned = open_step(step, open_engine)
        self._others: Recent[Executor] = Recent()

    def start(self, feed: Tensors, terms: Terms) -> Pending:
        step = self._step
        assert step.request is not None
        feed = feed | {name: np.asarray(feed[name]) for name in step.request.values}
        sizes = {name: tuple(feed[name].ravel().tolist()) for name in step.request.values}
        stray = [name for name, planned in step.shapes.items() if feed[name].shape not in planned]
        for name, (least, _, most) in step.request.values.items():
            stray += [name] * any(not a <= b <= c for a, b, c in zip(least, sizes[name], most, strict=False))
        if not stray:
            return self._planned.start(feed, terms)
        if self._graph.options.on_new_shape != "build":
            raise ShapeError(
                f"For this feed, TensorFlow gives {public_name(stray[0])!r} the shape {feed[stray[0]].shape}, or sizes "
                f"that its engine was not built for: {step.shapes[stray[0]]}. Convert with on_new_shape='build'."
            )
        key = (*(array.shape for array in feed.values()), *sizes.values())
        return self._others.start(key, lambda: self._open_for(feed), lambda executor: executor.start(feed, terms))

    def close(self) -> None:
        try:
            self._planned.close()
        finally:
            self._others.close()

    def _open_for(self, feed: Tensors) -> Executor:
        from trtkit.graph.resizing import resized

        library, timeout = find_tensorrt(self._graph.program.package), self._graph.options.build_timeout
        return open_step(resized(self._step, feed, library, timeout), self._open_engine)


def open_step(step: Step, open_engine: OpenEngine) -> Executor:
    if step.standby is not None:
        return _WithStandby(step, open_engine)
    return OnnxExecutor(step.model) if step.plan is None else open_engine(step)
