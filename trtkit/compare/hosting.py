"""Keep a trial active in an executor's worker from one task to the next."""

from __future__ import annotations

import os
import pickle
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from trtkit.compare.trial import Trial

_MOST_IDLE_SECONDS = 600  # for a worker that no task to release it reached
_SECONDS_BUSY_RELEASING = 0.02  # so that the other tasks of a wave go to other workers

_lock = threading.Lock()
_hosted: dict[str, Host] = {}
_process = secrets.token_hex(8)


def _forget_the_parent() -> None:
    """Active runners do not survive a fork."""
    global _lock, _process
    _inherited.extend(_hosted.values())
    _hosted.clear()
    _lock, _process = threading.Lock(), secrets.token_hex(8)


_inherited: list[Host] = []  # freeing them would wait for threads that the fork left behind
os.register_at_fork(after_in_child=_forget_the_parent)


class Task:
    """Opaque, since Dask looks into containers; and unique, since it runs equal tasks only once."""

    def __init__(self, key: str, action: Callable[[Trial], Any] | None, packed: bytes | None = None) -> None:
        self.key, self.action, self.packed = key, action, packed
        self._nonce = secrets.token_hex(8)


class Reply(NamedTuple):
    """`value` is `None` from a worker that does not have the trial."""

    process: str
    thread: int
    value: Any = None


class Host:
    """Closes its trial once that is released or idle, and no task is using it."""

    def __init__(self, key: str, trial: Trial, *, expires: bool) -> None:
        self.trial, self.users, self.last_use = trial, 0, time.monotonic()
        self._key, self._released = key, threading.Event()
        self._closer = threading.Thread(target=self._close, args=[expires], name="trtkit-host", daemon=True)
        _hosted[key] = self
        self._closer.start()

    def release(self) -> None:
        self._released.set()
        self._closer.join()

    def _close(self, expires: bool) -> None:
        while True:
            released = self._released.wait(_MOST_IDLE_SECONDS / 10)
            with _lock:
                if not self.users and (released or (expires and time.monotonic() - self.last_use > _MOST_IDLE_SECONDS)):
                    del _hosted[self._key]
                    break
            time.sleep(0.005)
        self.trial.close()


def this_process() -> str:
    return _process


def serve(task: Task) -> Reply:
    """Run the task's action on its trial. A task with no action releases the trial."""
    with _lock:
        if (host := _hosted.get(task.key)) is None and task.packed is not None:
            host = Host(task.key, pickle.loads(task.packed), expires=True)
        if host is not None and task.action is not None:
            host.users += 1
    if task.action is None:
        if host is not None:
            host.release()
        time.sleep(_SECONDS_BUSY_RELEASING)
    if host is None or task.action is None:
        return Reply(_process, threading.get_ident())
    try:
        return Reply(_process, threading.get_ident(), task.action(host.trial))
    finally:
        with _lock:
            host.users, host.last_use = host.users - 1, time.monotonic()
