"""Outputs whose size TensorRT learns only while it runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtkit.errors import RunError
from trtkit.trt.buffers import DeviceBuffer
from trtkit.trt.cuda import Gpu
from trtkit.trt.gpu_array import GpuArray, Holder
from trtkit.trt.library import TensorRT


def output_allocator(library: TensorRT, gpu: Gpu, dtype: np.dtype[Any]) -> Any:
    """An `IOutputAllocator` for one output, whose `result` is valid until the next call."""

    class OutputAllocator(library.api.IOutputAllocator):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.buffer = DeviceBuffer()
            self._shape: tuple[int, ...] = ()

        def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
            try:
                self.buffer.reserve(size)
            except RunError:
                return 0  # how TensorRT is told; it then fails the call
            return self.buffer.address

        def notify_shape(self, name: str, shape: Any) -> None:
            self._shape = tuple(shape)

        def result(self) -> GpuArray:
            return GpuArray(gpu, self.buffer.address, dtype, self._shape, Holder())

    return OutputAllocator()
