"""The little of the CUDA driver that running an engine needs."""

from __future__ import annotations

import ctypes
import functools
import gc
import os
import weakref
from collections.abc import Callable
from typing import Any

from trtkit.errors import NoGpuError, RunError, brief
from trtkit.optional import require
from trtkit.trt.crew import lock_for_chores

driver = require("cuda.bindings.driver", extra="rtx")

# Allocating and freeing may wait for the whole device, which would spoil another thread's recording of a graph.
setup_lock = lock_for_chores()

_OLDEST_CARD = (7, 5)
_ON_THE_CPU = "CpuRunner runs a converted graph without a GPU, though not a plain plan."
_AFTER_FORK = (
    "CUDA does not work in a process that was forked after its parent had used it. "
    "Start workers with multiprocessing.get_context('spawn'), or fork before the first use of the GPU."
)
_RESTART = "CUDA cannot recover from that, so restart the process."
_ADVICE = {
    "OUT_OF_MEMORY": "The GPU is out of memory. Free some, or use smaller inputs.",
    "NOT_INITIALIZED": _AFTER_FORK,
    "NO_DEVICE": "Check that nvidia-smi lists a card, and that CUDA_VISIBLE_DEVICES does not hide it.",
    "SYSTEM_DRIVER_MISMATCH": "The driver's library and its kernel module differ in version. Reboot, or reinstall it.",
    "ILLEGAL_ADDRESS": _RESTART,
    "LAUNCH_FAILED": _RESTART,
    "ASSERT": _RESTART,
}
_forked = False
_never_freed_after_fork: weakref.WeakSet[object] = weakref.WeakSet()


class OutOfMemory(RunError):
    """An allocation failed."""


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """The first result of a driver call, or its status if it has no other."""
    results = function(*arguments)
    if results[0]:
        raise failure(function, results[0])
    return results[len(results) > 1]


def call_for_all(function: Callable[..., tuple[Any, ...]], *arguments: object) -> list[Any]:
    status, *results = function(*arguments)
    if status:
        raise failure(function, status)
    return results


def failure(function: Callable[..., object], status: Any) -> RunError:
    advice = _ADVICE.get(status.name.removeprefix("CUDA_ERROR_"), "")
    kind = OutOfMemory if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RunError
    return kind(f"CUDA's {function.__name__} failed with {status.name}. {advice}".strip())


class Gpu:
    """A device. Inside `with`, it is the thread's current one; afterwards the caller's is again."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._device = ordinal, call(driver.cuDeviceGet, ordinal)
        self.name: str = call(driver.cuDeviceGetName, 128, self._device).partition(b"\0")[0].decode()
        self.memory: int = call(driver.cuDeviceTotalMem, self._device)
        self.generation, minor = map(self._attribute, ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR"))
        if (self.generation, minor) < _OLDEST_CARD:
            raise NoGpuError(
                f"The {self.name} has compute capability {self.generation}.{minor}, and TensorRT needs "
                f"{_OLDEST_CARD[0]}.{_OLDEST_CARD[1]} (Turing) or later. Use another card. {_ON_THE_CPU}"
            )

    def __enter__(self) -> None:
        if _forked:
            raise NoGpuError(_AFTER_FORK)
        call(driver.cuCtxPushCurrent, self._context)

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()

    def synchronize(self) -> None:
        """Wait for all that any library has queued."""
        with self, setup_lock:
            call(driver.cuCtxSynchronize)

    def free_graph_memory(self) -> None:
        """What CUDA graphs allocate as they run stays reserved, even once they are destroyed."""
        with self, setup_lock:
            driver.cuDeviceGraphMemTrim(self._device)

    @property
    def free_memory(self) -> int:
        with self:
            return call(driver.cuMemGetInfo)

    @functools.cached_property
    def handover(self) -> Any:
        """The stream that other libraries are asked to order their tensors on."""
        with self:
            return new_stream()

    @functools.cached_property
    def _context(self) -> Any:
        """Made on first use, as it takes hundreds of megabytes. Other libraries share it."""
        return call(driver.cuDevicePrimaryCtxRetain, self._device)

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return call(driver.cuDeviceGetAttribute, attribute, self._device)


_gpu = functools.cache(Gpu)


def find_gpu(ordinal: int) -> Gpu:
    if _forked:
        raise NoGpuError(_AFTER_FORK)
    try:
        call(driver.cuInit, 0)
    except RunError as error:
        raise NoGpuError(f"TrtRunner needs an NVIDIA GPU, and found none: {error} {_ON_THE_CPU}") from error
    except (RuntimeError, OSError) as error:
        raise NoGpuError(
            f"TrtRunner needs an NVIDIA GPU, and its driver does not load ({brief(error, 120)}). Install the driver, "
            f"or start the container with --gpus all. {_ON_THE_CPU}"
        ) from error
    if ordinal >= (count := call(driver.cuDeviceGetCount)):
        names = ", ".join(f"{index} ({_gpu(index).name})" for index in range(count))
        raise NoGpuError(f"There is no GPU {ordinal}. Give device= one of these: {names}.")
    return _gpu(ordinal)


def first_gpu() -> Gpu:
    return find_gpu(0)


def is_forked() -> bool:
    """Whether CUDA belongs to a parent process. Nothing on the GPU may then be used, or freed."""
    return _forked


def keep_after_fork(holder: object) -> None:
    """For what holds TensorRT's objects, whose destructors would use the parent's GPU and wait for its threads."""
    _never_freed_after_fork.add(holder)


def _note_fork() -> None:
    global _forked
    _forked = _gpu.cache_info().currsize > 0
    for holder in _never_freed_after_fork:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def new_stream() -> Any:
    return call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)


def capture(stream: Any, enqueue: Callable[[], bool], edit: Callable[[Any], None] | None = None) -> Any:
    """What `enqueue` puts on the stream, as an executable CUDA graph, or `None` if it cannot be recorded."""
    with setup_lock:
        collecting = gc.isenabled()
        try:
            gc.disable()  # a finalizer that frees memory would spoil the recording
            call(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
            enqueued = enqueue()
        except RunError:
            enqueued = False
        finally:
            status, graph = driver.cuStreamEndCapture(stream)
            if collecting:
                gc.enable()
    if status:
        return None
    try:
        if enqueued and edit is not None:
            edit(graph)
        status, executable = driver.cuGraphInstantiate(graph, 0) if enqueued else (True, None)
    finally:
        driver.cuGraphDestroy(graph)
    return None if status else executable
