"""Outputs whose size TensorRT learns only while it runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtkit.errors import RunError
from trtkit.tensors import Array
from trtkit.trt.cuda import DeviceBuffer, call, driver
from trtkit.trt.library import TensorRT


def output_allocator(library: TensorRT) -> Any:
    """An `IOutputAllocator` for one output, whose `fetch` gives the last result."""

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

        def fetch(self, dtype: np.dtype[Any], stream: Any) -> Array:
            array = np.empty(self._shape, dtype)
            if array.size:
                call(driver.cuMemcpyDtoHAsync, array.ctypes.data, self.buffer.address, array.nbytes, stream)
                call(driver.cuStreamSynchronize, stream)
            return array

    return OutputAllocator()
