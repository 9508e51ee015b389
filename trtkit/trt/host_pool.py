"""Host memory for large results, reused once the caller has dropped them."""

from __future__ import annotations

import collections
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from trtkit.tensors import Array, Shape

_LEAST_BYTES = 2 << 20
_MOST_SPARE = 8


class HostPool:
    """The system takes longer to clear fresh pages than the GPU takes to send their content."""

    def __init__(self) -> None:
        self._spare: collections.deque[Array] = collections.deque(maxlen=_MOST_SPARE)
        self._closed = False

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        if (size := math.prod(shape) * dtype.itemsize) < _LEAST_BYTES:
            return np.empty(shape, dtype)
        memory = self._take(size)
        whole, _ = watched(memory[:size], lambda: self._take_back(memory))
        return whole.view(dtype).reshape(shape)

    def close(self) -> None:
        self._closed = True
        self._spare.clear()

    def _take(self, size: int) -> Array:
        for _ in range(len(self._spare)):
            try:
                memory = self._spare.popleft()
            except IndexError:  # another thread was quicker
                break
            if size <= memory.size <= size * 5 // 4:
                return memory
            self._spare.append(memory)
        return np.empty(size, np.uint8)

    def _take_back(self, memory: Array) -> None:
        if not self._closed:
            self._spare.append(memory)


def watched(memory: Array, dropped: Callable[[], None]) -> tuple[Array, weakref.finalize[Any, Any]]:
    """A view of these bytes. `dropped` is called once neither it nor any view of it is left."""
    whole = np.frombuffer(memory.data, np.uint8)  # not a plain view, whose own views would skip it for its base
    finalizer = weakref.finalize(whole, dropped)
    finalizer.atexit = False
    return whole, finalizer
