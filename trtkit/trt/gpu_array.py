"""A tensor in a GPU's memory."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from trtkit import dlpack
from trtkit.errors import RunError
from trtkit.tensors import Array, Shape, TensorSpec

if TYPE_CHECKING:
    from trtkit.trt.cuda import Gpu


class Holder:
    """Keeps an array's memory alive."""

    shared = False  # with another library, whose work on it may outlast its last reference

    def __init__(self, content: object = None) -> None:
        self.content = content


@dataclass(eq=False, repr=False, slots=True)
class GpuArray:
    """A result that stayed on the GPU. You own it, and it outlives its runner.

    `torch.from_dlpack` and `cupy.from_dlpack` take it with no copy, and it can be fed to a `TrtRunner`.

    Attributes:
        dtype, shape: As NumPy's.
    """

    gpu: Gpu
    address: int
    dtype: np.dtype[Any]
    shape: Shape
    holder: Holder
    strides: Shape | None = None  # in bytes; `None` is row-major with no gaps
    stream: int | None = None  # whose queued work must finish before this is read

    def __post_init__(self) -> None:
        if (strides := self.strides) is not None:
            axes = zip(self.shape, strides, self._packed_strides, strict=True)
            if not self.nbytes or all(size == 1 or stride == packed for size, stride, packed in axes):
                self.strides = None

    def __repr__(self) -> str:
        return f"<GpuArray {TensorSpec(self.dtype, self.shape)} on GPU {self.gpu.ordinal}>"

    def __reduce__(self) -> NoReturn:
        raise RunError("A GpuArray cannot be pickled or copied. Use its .numpy().")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def numpy(self) -> Array:
        """A copy on the host."""
        from trtkit.trt.cuda import call, driver

        self.wait_for_others()
        if not self.nbytes:
            return np.empty(self.shape, self.dtype)
        strides = self.strides or self._packed_strides
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        content = np.empty(sum(map(abs, reaches)) + self.dtype.itemsize, np.uint8)
        with self.gpu:
            stream = self.stream or self.gpu.handover
            call(driver.cuMemcpyDtoHAsync, content, self.address - before, content.size, stream)
            call(driver.cuStreamSynchronize, stream)
        return np.asarray(np.ndarray(self.shape, self.dtype, content, before, strides), order="C")

    def wait_for_others(self) -> None:
        """For whatever a library that shares it may have queued, on any stream."""
        if self.holder.shared:
            self.gpu.synchronize()

    def corner(self, lengths: Mapping[int, int]) -> GpuArray:
        """A view of the first entries along some axes."""
        shape = tuple(min(size, lengths.get(axis, size)) for axis, size in enumerate(self.shape))
        return dataclasses.replace(self, shape=shape, strides=self.strides or self._packed_strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A GpuArray reaches NumPy only as a copy.")
        return np.asarray(self.numpy(), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self.holder.shared = True
        data = self.address if self.nbytes else 0, False
        layout = {"shape": self.shape, "typestr": self.dtype.str, "strides": self.strides}
        return layout | {"data": data, "stream": self.stream, "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.gpu.ordinal

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """A result is complete when it is returned, so any stream may read it at once."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("A GpuArray is shared where it is. Copy it after that, or use its .numpy().")
        self.holder.shared = True
        tensor = dlpack.Tensor(self.address, self.dtype, self.shape, self.strides)
        return dlpack.write(tensor, self.__dlpack_device__(), self.holder)

    @property
    def _packed_strides(self) -> Shape:
        return tuple(math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(self.ndim))
