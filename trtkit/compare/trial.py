"""Put one feed at a time to every runner, and judge what they answer."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trtkit.compare.calls import Caller, Facts, Mishap
from trtkit.compare.findings import Failure
from trtkit.compare.judge import Judge, Round, Setting
from trtkit.errors import blamed
from trtkit.feeds import Feed
from trtkit.precision.names import coarsest
from trtkit.tensors import Arrays


class Trial:
    """The first caller is the reference. Threads may share a trial, and a copy of it is not yet started."""

    def __init__(self, callers: Mapping[str, Caller], judge: Judge, warm_up: int) -> None:
        self._callers, self._judge, self._warm_up = callers, judge, warm_up
        self._reference = next(iter(callers))
        self._lock = threading.Lock()
        self._active = contextlib.ExitStack()
        self._facts: dict[str, Facts] = {}
        self._cold = set(callers)

    def __reduce__(self) -> tuple[Any, ...]:
        return Trial, (self._callers, self._judge, self._warm_up)

    def start(self) -> tuple[Round, list[Facts]]:
        """Activate the runners, ahead of the first feed."""
        found = Round()
        for name in self._callers:
            try:
                self._activate(name)
            except Mishap as mishap:
                _record(mishap, name, None, found)
                if name == self._reference:
                    break
        return found, list(self._facts.values())

    def run(self, iteration: int, feed: Feed) -> Round:
        found, reference = Round(), None
        for name in self._callers:
            try:
                facts = self._activate(name)
                outputs, found.seconds[name] = self._call(name, feed, iteration)
            except Mishap as mishap:
                _record(mishap, name, iteration, found)
                if reference is None:
                    break
                continue
            if reference is None:
                reference, first = outputs, facts
            else:
                precision, cutoffs = coarsest([first.precision, facts.precision]), first.cutoffs or facts.cutoffs
                self._judge.judge(reference, outputs, Setting(name, iteration, precision, cutoffs, feed), found)
        return found

    def rounds(self, feeds: Iterable[Feed]) -> Iterator[Round]:
        # In a generator, a runner's own StopIteration is an error. `map` would take it for the end of the data.
        return (self.run(iteration, feed) for iteration, feed in enumerate(feeds))

    def close(self) -> None:
        self._active.close()

    def _activate(self, name: str) -> Facts:
        with self._lock:
            if name not in self._facts:
                self._facts[name] = self._active.enter_context(self._callers[name])
            return self._facts[name]

    def _call(self, name: str, feed: Feed, iteration: int) -> tuple[Arrays, float]:
        caller = self._callers[name]
        with blamed(f"{name}, on feed {iteration}"):
            with self._lock:
                for _ in range(self._warm_up if name in self._cold else 0):
                    caller.call(feed, iteration)
                self._cold.discard(name)
            return caller.call(feed, iteration)


def _record(mishap: Mishap, runner: str, iteration: int | None, found: Round) -> None:
    found.failures.append(Failure(None, mishap.kind, iteration, mishap.message, runner))
    if mishap.kind != "Error":
        found.stopped.append(runner)
