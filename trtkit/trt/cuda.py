"""The little of the CUDA driver that running an engine needs."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from trtkit.errors import NoGpuError, RunError, brief
from trtkit.optional import require
from trtkit.tensors import Array

driver = require("cuda.bindings.driver", extra="rtx")


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """The result of a driver call, which gives its status first."""
    results = call_for_all(function, *arguments)
    return results[0] if results else None


def call_for_all(function: Callable[..., tuple[Any, ...]], *arguments: object) -> list[Any]:
    status, *results = function(*arguments)
    if status:
        advice = " Free some GPU memory, or use smaller inputs." if "OUT_OF_MEMORY" in status.name else ""
        raise RunError(f"CUDA's {function.__name__} failed with {status.name}.{advice}")
    return results


class Gpu:
    """A device. Inside `with`, it is the thread's current one; afterwards the caller's is again."""

    def __init__(self, ordinal: int) -> None:
        call(driver.cuInit, 0)
        device = call(driver.cuDeviceGet, ordinal)
        self.name: str = call(driver.cuDeviceGetName, 128, device).partition(b"\0")[0].decode()
        major = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        self.generation: int = call(driver.cuDeviceGetAttribute, major, device)
        self._context = call(driver.cuDevicePrimaryCtxRetain, device)

    def __enter__(self) -> None:
        call(driver.cuCtxPushCurrent, self._context)

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()


@functools.cache
def first_gpu() -> Gpu:
    try:
        return Gpu(0)
    except (RunError, RuntimeError, OSError) as error:
        raise NoGpuError(
            f"TrtRunner needs an NVIDIA GPU and its driver, and found none: {brief(error)} "
            "CpuRunner runs the same converted graph without one."
        ) from error


class DeviceBuffer:
    """Memory that only ever grows, and loses its content when it does. Its address is never null."""

    _allocate, _release = staticmethod(driver.cuMemAlloc), staticmethod(driver.cuMemFree)

    def __init__(self) -> None:
        self.address = 0
        self.size = 0

    def reserve(self, size: int) -> bool:
        """Whether it had to allocate."""
        if grows := size > self.size or not self.address:
            # Growing by half again keeps a slowly rising size from allocating on every call.
            size = max(size, min(self.size * 3 // 2, size + (64 << 20)), 1)
            self.free()
            self.address = int(call(self._allocate, size))
            self.size = size
        return grows

    def free(self) -> None:
        if self.address:
            self._release(self.address)
            self.address = self.size = 0


class PinnedBuffer(DeviceBuffer):
    """Host memory that the GPU copies to and from directly."""

    _allocate, _release = staticmethod(driver.cuMemAllocHost), staticmethod(driver.cuMemFreeHost)

    def view(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An array over this memory, valid until it grows or is freed."""
        return np.ndarray(shape, dtype, memoryview((ctypes.c_char * self.size).from_address(self.address)), offset)


def capture(stream: Any, enqueue: Callable[[], bool], edit: Callable[[Any], None] | None = None) -> Any:
    """What `enqueue` puts on the stream, as an executable CUDA graph, or `None` if it cannot be recorded."""
    call(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
    try:
        enqueued = enqueue()
    except RunError:
        enqueued = False
    finally:
        status, graph = driver.cuStreamEndCapture(stream)
    if status:
        return None
    try:
        if enqueued and edit is not None:
            edit(graph)
        status, executable = driver.cuGraphInstantiate(graph, 0) if enqueued else (True, None)
    finally:
        driver.cuGraphDestroy(graph)
    return None if status else executable
