"""Memory from the CUDA driver."""

from __future__ import annotations

import ctypes
from typing import Any

from trtkit.trt.cuda import driver, failure, setup_lock


class DeviceBuffer:
    """Memory that only ever grows, and loses its content when it does. Its address is never null."""

    _allocate, _release = staticmethod(driver.cuMemAlloc), staticmethod(driver.cuMemFree)

    def __init__(self) -> None:
        self.address = 0
        self.size = 0
        self._allocations: list[tuple[Any, Any]] = []  # the driver's answer: a status and an address

    def reserve(self, size: int) -> None:
        if size > self.size or not self.address:
            # Growing by half again keeps a slowly rising size from allocating on every call.
            size = max(size, min(self.size * 3 // 2, size + (64 << 20)), 1)
            self.free()
            with setup_lock:
                # In one step, or Ctrl-C would land between the allocation and the note of it.
                self._allocations.extend(map(self._allocate, [size]))
                status, address = self._allocations[0]
                if status:
                    raise failure(self._allocate, status)
                self.address, self.size = int(address), size

    def free(self) -> None:
        if self._allocations:
            with setup_lock:
                self.address = self.size = 0
                status, address = self._allocations.pop()
                if not status:
                    self._release(address)


class PinnedBuffer(DeviceBuffer):
    """Host memory that the GPU copies to and from directly."""

    _allocate, _release = staticmethod(driver.cuMemAllocHost), staticmethod(driver.cuMemFreeHost)

    def memory(self) -> memoryview:
        """Valid until it grows or is freed."""
        return memoryview((ctypes.c_char * self.size).from_address(self.address))
