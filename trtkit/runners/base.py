"""The base class of runners."""

from __future__ import annotations

import abc
import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeVar

from trtkit.cutoffs import Cutoffs
from trtkit.errors import OptionError, RunError, TrtkitError
from trtkit.feeds import Feed, FeedChecker, check_many
from trtkit.tensors import Arrays, Shape, ShapeRange, TensorSpec

if TYPE_CHECKING:
    from trtkit.graph.report import Report
    from trtkit.runners.spans import Span

T = TypeVar("T")
_IN_FLIGHT = 3  # with two, the GPU idles whenever they finish together


@dataclass(frozen=True)
class Activation:
    """What a runner offers while it is active.

    Attributes:
        inputs, outputs, precision, typical_shapes, cutoffs, planned_shapes: As `Runner`'s members.
        run: Takes a checked feed, and gives outputs that the caller owns.
        check: Turns a feed into arrays, or raises. By default it checks against `inputs`.
        start: For a runner that works in the background: begins a call, whose result waits for the outputs.
        trace: For a runner of a converted graph: makes one call with each part timed.
    """

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    run: Callable[[Arrays], Arrays]
    precision: str = "FP32"
    typical_shapes: Mapping[str, Shape] = field(default_factory=dict)
    check: Callable[[Feed], Arrays] | None = None
    start: Callable[[Arrays], Callable[[], Arrays]] | None = None
    cutoffs: Cutoffs | None = None
    planned_shapes: Mapping[str, tuple[ShapeRange, ...]] = field(default_factory=dict)
    trace: Callable[[Arrays], tuple[Report, list[Span]]] | None = None


class Runner(abc.ABC):
    """Runs a model inside a `with` block. Blocks may nest, and a runner may be entered again.

    A subclass implements `_activate`.
    """

    _activation: Activation | None

    def __init__(self, *, name: str | None = None) -> None:
        if not isinstance(name, str | None):
            raise OptionError(f"name must be text, not {name!r}.")
        self.name = name or type(self).__name__
        self._reset()

    @abc.abstractmethod
    def _activate(self, cleanup: contextlib.ExitStack) -> Activation:
        """Load the model, and put whatever must be released on `cleanup`."""

    def __enter__(self) -> Self:
        with self._lock:
            if self._activation is None:
                with contextlib.ExitStack() as cleanup:
                    activation = self._activate(cleanup)
                    self._cleanup = cleanup.pop_all()
                self._check = activation.check or FeedChecker(activation.inputs)
                self._activation = activation
            self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self._activation = None
                self._cleanup.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy is inactive."""
        transient = ("_lock", "_depth", "_activation", "_cleanup", "_check")
        return {name: value for name, value in vars(self).items() if name not in transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """Each input's type and shape, by name."""
        return dict(self._active().inputs)

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        """Each output's type and shape, by name."""
        return dict(self._active().outputs)

    @property
    def precision(self) -> str:
        """The coarsest arithmetic in use, which sets the default tolerance."""
        return self._active().precision

    @property
    def typical_shapes(self) -> dict[str, Shape]:
        """The input shapes that the runner is tuned for, where it has any."""
        return dict(self._active().typical_shapes)

    @property
    def planned_shapes(self) -> dict[str, tuple[ShapeRange, ...]]:
        """The input shapes that the runner's engines were built for, where it has any."""
        return dict(self._active().planned_shapes)

    @property
    def cutoffs(self) -> Cutoffs | None:
        """The thresholds of the model's last non-maximum suppression, where the runner knows them."""
        return self._active().cutoffs

    def infer(self, feed: Feed) -> Arrays:
        """The outputs, as arrays that the caller owns. The feed is never written to."""
        return self._active().run(self._check(feed))

    def infer_many(self, feeds: Iterable[Feed]) -> Iterator[Arrays]:
        """The outputs for each feed, in order.

        `TrtRunner` reads two feeds ahead, to copy them while the GPU works.
        """
        check_many(feeds)
        if self._active().start is None:
            return (self.infer(feed) for feed in feeds)  # `map` would end quietly on a model's StopIteration
        return overlapped(map(self._start, feeds))

    def trace(self, feed: Feed) -> tuple[Report, list[Span]]:
        """One call with each part timed, as `profile` needs it."""
        if (trace := self._active().trace) is None:
            raise RunError(f"{self.name} has no segments to time. Profile a TrtRunner or a CpuRunner.")
        return trace(self._check(feed))

    def _start(self, feed: Feed) -> Callable[[], Arrays]:
        start = self._active().start
        assert start is not None
        return start(self._check(feed))

    def _active(self) -> Activation:
        if (activation := self._activation) is None:
            raise RunError(
                f"{self.name} is not active: its block has not begun, or has ended. "
                "Make every call, also from other threads, inside `with runner:`."
            )
        return activation

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._depth = 0
        self._activation = None


def overlapped(started: Iterator[Callable[[], T]]) -> Iterator[T]:
    """The results of calls, of which the next two are started before one is waited for."""
    pending: collections.deque[Callable[[], T]] = collections.deque()
    try:
        while True:
            try:
                pending.extend(itertools.islice(started, _IN_FLIGHT - len(pending)))
            except Exception:
                while pending:  # a bad feed does not cost the results before it
                    yield pending.popleft()()
                raise
            if not pending:
                return
            yield pending.popleft()()
    finally:
        for finish in pending:
            with contextlib.suppress(TrtkitError):  # nobody wants it, and its runner may be closed
                finish()
