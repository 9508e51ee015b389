"""Keep a runner open for calls that come from TensorFlow's own threads."""

from __future__ import annotations

import atexit
import threading
import time
import weakref

from trtkit.errors import RunError
from trtkit.runners.base import Runner
from trtkit.tensors import Arrays

_QUIET_SECONDS, _MOST_SECONDS = 0.2, 10
_leases: weakref.WeakSet[Lease] = weakref.WeakSet()


class Lease:
    """It ends with `close`, or when nothing refers to it. TensorFlow refers to all that it has traced."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._lock = runner.__enter__(), threading.Lock()
        self._release = weakref.finalize(self, runner.__exit__)
        self._in_flight, self._last_call = 0, -float("inf")
        _leases.add(self)

    def infer(self, feed: Arrays) -> Arrays:
        with self._lock:
            self._last_call = time.monotonic()
            self.check_open()
            self._runner.__enter__()  # blocks nest, so this call outlasts a `close`
            self._in_flight += 1
        try:
            return self._runner.infer(feed)
        finally:
            with self._lock:
                self._in_flight, self._last_call = self._in_flight - 1, time.monotonic()
                self._runner.__exit__()

    def check_open(self) -> None:
        if not self._release.alive:
            raise RunError(
                f"The TensorFlow function of {self._runner.name} is closed. Keep it open for as long as a dataset "
                "or a tf.function uses it."
            )

    def close(self) -> None:
        with self._lock:
            self._release()

    def is_busy(self) -> bool:
        return self._in_flight > 0 or time.monotonic() < self._last_call + _QUIET_SECONDS


@atexit.register
def _let_prefetching_end() -> None:
    """A dataset's thread that calls Python while it shuts down never returns, and the iterator then waits for ever.

    Once closed, calls fail at once, which soon fills the dataset's buffers.
    """
    leases, deadline = list(_leases), time.monotonic() + _MOST_SECONDS
    for lease in leases:
        lease.close()
    while any(lease.is_busy() for lease in leases) and time.monotonic() < deadline:
        time.sleep(0.01)
