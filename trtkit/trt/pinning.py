"""Arrays that the GPU reads directly."""

from __future__ import annotations

import contextlib
import math
import mmap
import weakref
from typing import Any

import numpy as np

from trtkit.errors import RunError
from trtkit.tensors import Array, Shape
from trtkit.trt.cuda import Gpu, call, driver, setup_lock
from trtkit.trt.host_pool import watched


class Pinner:
    """Pins ordinary memory, so that an array which outlives the runner is an ordinary array, not a dangling one."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._unpinners: dict[int, weakref.finalize[Any, Any]] = {}

    def zeros(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        if dtype.hasobject:  # text, which no engine reads
            return np.full(shape, b"", dtype)
        size = math.prod(shape) * dtype.itemsize
        # Whole pages of its own, since a page cannot be pinned twice.
        pages = -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.zeros(pages + mmap.PAGESIZE, np.uint8)
        skipped = -memory.ctypes.data % mmap.PAGESIZE
        address = memory.ctypes.data + skipped
        with self._gpu, setup_lock:
            call(driver.cuMemHostRegister, address, pages, driver.CU_MEMHOSTREGISTER_PORTABLE)
        whole, self._unpinners[address] = watched(memory[skipped:][:size], lambda: self._unpin(address, memory))
        return whole.view(dtype).reshape(shape)

    def close(self) -> None:
        for unpin in list(self._unpinners.values()):
            unpin()

    def _unpin(self, address: int, memory: Array) -> None:
        """`memory` is held until then."""
        del self._unpinners[address]
        with contextlib.suppress(RunError), self._gpu, setup_lock:
            driver.cuMemHostUnregister(address)


def is_pinned(array: Array) -> bool:
    """By trtkit or by another library."""
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    return not driver.cuPointerGetAttribute(attribute, array.ctypes.data)[0]
