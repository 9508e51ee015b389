"""Threads that do chores for a caller whom Ctrl-C may stop at any moment.

An interrupt inside `ThreadPoolExecutor.submit`, or a future's wait, can leave one of their locks held for good.
`SimpleQueue` and plain locks are written in C, where no interrupt lands.
"""

from __future__ import annotations

import contextlib
import logging
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

Chore = Callable[[], object]

_log = logging.getLogger("trtkit")
_chore_locks: weakref.WeakValueDictionary[int, threading.RLock] = weakref.WeakValueDictionary()


def lock_for_chores() -> threading.RLock:
    """One that chores take too, so nobody may hold it while waiting for them."""
    lock = threading.RLock()
    _chore_locks[id(lock)] = lock
    return lock


class Crew:
    """Chores begin in order. Those that come after `close` are not done."""

    def __init__(self, size: int, name: str) -> None:
        self._chores: SimpleQueue[Chore | None] = SimpleQueue()
        self._threads = [threading.Thread(None, _work, name, [self._chores], daemon=True) for _ in range(size)]
        # Also at exit, after the program's own threads have ended and before Python stops these in mid-chore.
        self.close = weakref.finalize(self, _dismiss, self._chores, self._threads)
        for thread in self._threads:
            thread.start()

    def submit(self, chore: Chore) -> None:
        self._chores.put(chore)

    def wait(self) -> None:
        """In a crew of one, until the chores so far are done."""
        (thread,), done = self._threads, threading.Lock()
        done.acquire()
        self.submit(done.release)
        while thread.is_alive() and not done.acquire(timeout=0.05):
            _release_stray_locks()


def _release_stray_locks() -> None:
    """On Python 3.14, an interrupt just as `with` has taken a lock skips its release (CPython's issue 148874)."""
    for reference in _chore_locks.valuerefs():  # a snapshot, as other threads may add some
        with contextlib.suppress(RuntimeError):  # this thread does not hold it
            while (lock := reference()) is not None:
                lock.release()


def _work(chores: SimpleQueue[Chore | None]) -> None:
    while (chore := chores.get()) is not None:
        try:
            chore()
        except Exception:  # no caller is there to get it
            _log.exception("TrtRunner's work in the background failed. Calls go on, but may be slower.")
        del chore  # it may hold the caller's arrays
    chores.put(None)  # for the next thread


def _dismiss(chores: SimpleQueue[Chore | None], threads: list[threading.Thread]) -> None:
    chores.put(None)
    for thread in threads:
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join()
