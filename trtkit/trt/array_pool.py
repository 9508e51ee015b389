"""GPU memory for results, reused once nothing can read it."""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
from typing import Any

from trtkit.errors import RunError
from trtkit.tensors import Array
from trtkit.trt.buffers import DeviceBuffer
from trtkit.trt.cuda import Gpu, call, driver
from trtkit.trt.device_copy import copy_on_device
from trtkit.trt.gpu_array import GpuArray, Holder

_MOST_DOUBTFUL = 64
_MOST_UNUSED_BYTES = 256 << 20


class _Buffer(DeviceBuffer):
    """It frees itself if an interrupt has dropped it between two of the pool's lists."""

    address = 0

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        super().__init__()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self.address and not is_finalizing():
            with contextlib.suppress(RunError), self._gpu:
                self.free()


class _Loan(Holder):
    _pool: ArrayPool | None = None  # after an interrupt in `__init__`

    def __init__(self, pool: ArrayPool, buffer: DeviceBuffer) -> None:
        self._buffer, self._pool = buffer, pool

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._pool is not None and not is_finalizing():
            self._pool.take_back(self._buffer, shared=self.shared)


class ArrayPool:
    """Allocating and freeing cost more than a small model's call.

    Another library may drop an array while its kernels that read it are still queued, on any stream. Such memory
    is doubtful until the whole GPU has next been waited for, which is done once for many arrays.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._lock, self._closed = gpu, threading.RLock(), False
        self._returned: collections.deque[tuple[DeviceBuffer, bool]] = collections.deque()
        self._doubtful: list[DeviceBuffer] = []
        self._idle: dict[int, list[DeviceBuffer]] = collections.defaultdict(list)  # by size
        self._unused_bytes = 0

    def copy(self, source: GpuArray, stream: Any) -> GpuArray:
        """Complete once the stream is."""
        array = self._like(source)
        copy_on_device(array.address, source, stream)
        return array

    def upload(self, source: Array) -> GpuArray:
        with self._gpu:
            array = self._like(source)
            call(driver.cuMemcpyHtoDAsync, array.address, source.tobytes(), source.nbytes, self._gpu.handover)
            call(driver.cuStreamSynchronize, self._gpu.handover)
        return array

    def take_back(self, buffer: DeviceBuffer, *, shared: bool) -> None:
        """The garbage collector may call this anywhere, so it takes no lock while the pool is open."""
        self._returned.append((buffer, shared))
        if self._closed:
            with contextlib.suppress(RunError, IndexError), self._gpu:
                self._returned.pop()[0].free()  # which waits for the GPU

    def close(self) -> None:
        with self._gpu, self._lock:
            self._closed = True
            self._sort_returned()
            self._free_unused()

    def _like(self, source: Array | GpuArray) -> GpuArray:
        step = 1 << max(source.nbytes.bit_length() - 3, 12)  # so that few sizes exist, and a quarter at most is waste
        size = max(-(-source.nbytes // step), 1) * step
        with self._lock:
            self._sort_returned()
            if not self._idle[size] and (len(self._doubtful) >= _MOST_DOUBTFUL or self._is_overfull(0)):
                self._settle()
            loan = _Loan(self, buffer := self._idle[size].pop() if self._idle[size] else _Buffer(self._gpu))
            self._unused_bytes -= buffer.size
            buffer.reserve(size)
            if self._is_overfull(2 * size):
                self._free_unused()
        return GpuArray(self._gpu, buffer.address, source.dtype, source.shape, loan)

    def _is_overfull(self, slack: int) -> bool:
        return self._unused_bytes > _MOST_UNUSED_BYTES + slack

    def _sort_returned(self) -> None:
        with contextlib.suppress(IndexError):
            while self._returned:
                buffer, shared = self._returned.popleft()
                (self._doubtful if shared else self._idle[buffer.size]).append(buffer)
                self._unused_bytes += buffer.size

    def _settle(self) -> None:
        if self._doubtful:
            self._gpu.synchronize()
        while self._doubtful:
            buffer = self._doubtful.pop()
            self._idle[buffer.size].append(buffer)

    def _free_unused(self) -> None:
        for buffers in (self._doubtful, *self._idle.values()):
            while buffers:
                buffers.pop().free()
        self._unused_bytes = 0
