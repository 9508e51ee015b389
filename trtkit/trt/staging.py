"""Move tensors between NumPy and the GPU through pinned memory."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from trtkit.tensors import Array, Arrays, TensorSpec
from trtkit.trt.cuda import DeviceBuffer, PinnedBuffer, call, driver

_ALIGNMENT = 256
_SPLIT_BYTES = 512 << 10  # from here on, sending one piece while staging the next pays for the extra call
_PIECE_BYTES = 1 << 20
_THREADED_BYTES = 4 << 20  # from here on, one core stages more slowly than the bus sends
_THREADS = min(4, os.cpu_count() or 1)


class Block:
    """Tensors laid out alike in a pinned buffer and a device buffer, smallest first."""

    def __init__(self) -> None:
        self._host, self._device = PinnedBuffer(), DeviceBuffer()
        self._offsets: dict[str, int] = {}
        self._size = 0
        self.arrays: Arrays = {}

    def lay_out(self, specs: Mapping[str, TensorSpec]) -> dict[str, int]:
        """Make room for tensors of known shapes, and give each one's address on the device."""
        shapes = {name: tuple(size or 0 for size in spec.shape or ()) for name, spec in specs.items()}
        sizes = {name: math.prod(shapes[name]) * spec.dtype.itemsize for name, spec in specs.items()}
        self.arrays, self._offsets, self._size = {}, {}, 0
        for name in sorted(sizes, key=sizes.__getitem__):
            self._offsets[name] = self._size
            self._size += max(-(-sizes[name] // _ALIGNMENT), 1) * _ALIGNMENT
        self._host.reserve(self._size)
        self._device.reserve(self._size)
        self.arrays = {name: self._host.view(at, shapes[name], specs[name].dtype) for name, at in self._offsets.items()}
        return {name: self._device.address + offset for name, offset in self._offsets.items()}

    def free(self) -> None:
        self.arrays = {}
        self._host.free()
        self._device.free()


class _Piece(NamedTuple):
    name: str
    elements: slice
    staging: Array
    offset: int


class Inputs(Block):
    """Small inputs travel in one copy. Large ones go in pieces, each sent while the next is staged."""

    _pool: ThreadPoolExecutor | None = None

    def lay_out(self, specs: Mapping[str, TensorSpec]) -> dict[str, int]:
        addresses = super().lay_out(specs)
        large = {name: array for name, array in self.arrays.items() if array.nbytes >= _SPLIT_BYTES}
        self._small = [(name, array) for name, array in self.arrays.items() if name not in large]
        self._small_bytes = min((self._offsets[name] for name in large), default=self._size)
        self._large = list(large)
        self._pieces = []
        for name, array in large.items():
            step = -(-array.size // max(2, array.nbytes // _PIECE_BYTES))
            for start in range(0, array.size, step):
                elements, offset = slice(start, start + step), self._offsets[name] + start * array.itemsize
                self._pieces.append(_Piece(name, elements, array.reshape(-1)[elements], offset))
        self._threaded = self._size >= _THREADED_BYTES and _THREADS > 1
        if self._threaded and self._pool is None:
            self._pool = ThreadPoolExecutor(_THREADS, "trtkit-staging")
        return addresses

    def upload(self, feed: Arrays, stream: Any) -> None:
        host, device = self._host.address, self._device.address
        if self._small:
            for name, staging in self._small:
                staging[...] = feed[name]
            call(driver.cuMemcpyHtoDAsync, device, host, self._small_bytes, stream)
        if not self._pieces:
            return
        flat = {name: feed[name].reshape(-1) for name in self._large}

        def stage(piece: _Piece) -> _Piece:
            piece.staging[...] = flat[piece.name][piece.elements]
            return piece

        try:
            for piece in (self._pool.map if self._pool and self._threaded else map)(stage, self._pieces):
                call(driver.cuMemcpyHtoDAsync, device + piece.offset, host + piece.offset, piece.staging.nbytes, stream)
        except BaseException:
            self._stop_threads()  # none may still write when the buffer is used again
            raise

    def free(self) -> None:
        self._stop_threads()
        self._small, self._pieces = [], []
        super().free()

    def _stop_threads(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


class Outputs(Block):
    def download(self, stream: Any) -> None:
        if self._size:
            call(driver.cuMemcpyDtoHAsync, self._host.address, self._device.address, self._size, stream)
