"""Spread a trial's feeds over an executor's workers."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from operator import methodcaller
from typing import Any

from trtkit.compare.calls import Facts, snapshot
from trtkit.compare.hosting import Host, Reply, Task, serve, this_process
from trtkit.compare.judge import Round
from trtkit.compare.shipping import pack
from trtkit.compare.trial import Trial
from trtkit.errors import RunError, brief
from trtkit.feeds import Feed
from trtkit.optional import is_instance

_FEWEST_IN_FLIGHT = 8
_CHEAP_TO_SEND = 1 << 16
_RELEASE_WAVES, _SECONDS_A_WAVE = 5, 10

Action = Callable[[Trial], Any]


class Spread:
    """An executor cannot address a worker, so the trial goes along with a task only when one asks for it.

    That also serves a worker that replaces a dead one. Threads of this process use the trial itself.
    """

    def __init__(self, trial: Trial, executor: futures.Executor) -> None:
        self._trial, self._executor = trial, executor
        self._key = secrets.token_hex(16)
        self._host = Host(self._key, trial, expires=False)
        self._packed: bytes | None = None
        self._workers: set[tuple[str, int]] = set()
        self._pending: dict[futures.Future[Reply], tuple[int, Action]] = {}

    def start(self) -> tuple[Round, list[Facts]]:
        return next(self._in_order([methodcaller("start")], "while the runners started"))

    def rounds(self, feeds: Iterable[Feed]) -> Iterator[Round]:
        # Copied, since a generator may reuse its buffers before the task is sent.
        return self._in_order((methodcaller("run", index, snapshot(feed)) for index, feed in enumerate(feeds)), None)

    def close(self) -> None:
        running = [future for future in self._pending if not future.cancel()]
        for future in futures.wait(running, _SECONDS_A_WAVE).done:
            if future.exception() is None:
                self._workers.add(future.result()[:2])
        self._host.release()
        holding = {process for process, _ in self._workers} - {this_process()}
        with contextlib.suppress(Exception):  # a broken executor holds nothing
            for _ in range(_RELEASE_WAVES):
                if holding:
                    wave = [self._executor.submit(serve, Task(self._key, None)) for _ in range(2 * len(self._workers))]
                    holding -= {future.result().process for future in futures.as_completed(wave, _SECONDS_A_WAVE)}

    def _in_order(self, actions: Iterable[Action], when: str | None) -> Iterator[Any]:
        """Their values. Only a few more are under way than there are workers, so data streams."""
        waiting, done, next_index = enumerate(actions), dict[int, futures.Future[Reply]](), 0
        while True:
            width = max(_FEWEST_IN_FLIGHT, 2 * len(self._workers))
            while len(self._pending) < width and len(done) < 4 * width and (numbered := next(waiting, None)):
                self._submit(*numbered, asked=False)
            if not self._pending:
                return
            for future in futures.wait(self._pending, return_when=futures.FIRST_COMPLETED).done:
                index, action = self._pending.pop(future)
                if not future.cancelled() and future.exception() is None:
                    if future.result().value is None:
                        self._submit(index, action, asked=True)
                        continue
                    self._workers.add(future.result()[:2])
                done[index] = future
            while next_index in done:
                yield _value(done.pop(next_index), when or f"near feed {next_index}")
                next_index += 1

    def _submit(self, index: int, action: Action, *, asked: bool) -> None:
        if asked and self._packed is None:
            self._packed = pack(self._trial, "A runner or a validator")
        along = asked or len(self._packed or b"") < _CHEAP_TO_SEND
        try:
            future = self._executor.submit(serve, Task(self._key, action, self._packed if along else None))
        except RuntimeError as error:
            raise _lost(error, f"near feed {index}") from error
        self._pending[future] = index, action


def _value(future: futures.Future[Reply], when: str) -> Any:
    try:
        return future.result().value
    except Exception as error:
        if isinstance(error, futures.BrokenExecutor | futures.CancelledError) or is_instance(
            error, "distributed", "KilledWorker"
        ):
            raise _lost(error, when) from error
        raise


def _lost(error: Exception, when: str) -> RunError:
    return RunError(f"The executor failed {when}: {brief(error)} If a runner crashes its workers, add isolate=True.")
