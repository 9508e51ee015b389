"""Any number of engines are launched at a time, or one is recorded.

TensorRT-RTX crashes the process if one thread launches an engine while another finishes recording any engine.
Replaying a CUDA graph does not involve it. Ask here after taking a lane's lock, and before those of the kernels and
`setup_lock`.
"""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from trtkit.trt.crew import lock_for_chores

T = TypeVar("T")

_door = lock_for_chores()
_own = threading.local()
_of_all_threads: weakref.WeakSet[threading.RLock] = weakref.WeakSet()


def launching() -> threading.RLock:
    """A lock of this thread's own, to hold during a launch."""
    if not hasattr(_own, "lock"):
        with _door:
            _of_all_threads.add(lock := lock_for_chores())
        _own.lock = lock
    return _own.lock


def alone(work: Callable[[], T]) -> T:
    """Do it once the launches in progress have ended, and before any other begins."""
    with _door:
        locks = list(_of_all_threads)
        releases = map(operator.methodcaller("release"), locks)
        try:
            for lock in locks:
                lock.acquire()
            return work()
        finally:
            try:  # noqa: SIM105 (one call, all of it in C, leaves Ctrl-C no place to land)
                list(releases)
            except RuntimeError:  # at the first that an interrupt kept it from taking
                pass
