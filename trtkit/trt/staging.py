"""Move tensors between the caller and an engine's buffers."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from trtkit.tensors import Arrays, Shape, Tensors
from trtkit.trt.buffers import DeviceBuffer, PinnedBuffer
from trtkit.trt.copiers import THREADED_BYTES, Piece
from trtkit.trt.cuda import call, driver
from trtkit.trt.device_copy import copy_on_device
from trtkit.trt.gpu_array import GpuArray, Holder
from trtkit.trt.pinning import is_pinned
from trtkit.trt.workbench import Workbench

_ALIGNMENT = 256
_SMALL_BYTES = 384 << 10  # above it the driver stages faster, as it sends one part while it copies the next
_LARGE_RESULT_BYTES = 1 << 20
_THREADED_RESULT_BYTES = 20 << 20  # below it, threads lose: the GPU writes slowly to what lies in their cores' caches


class Slot(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    offset: int
    size: int


def lay_out(shapes: Mapping[str, Shape], dtypes: Mapping[str, np.dtype[Any]]) -> list[Slot]:
    """In one buffer, smallest first."""
    sizes = {name: math.prod(shape) * dtypes[name].itemsize for name, shape in shapes.items()}
    slots, offset = [], 0
    for name in sorted(sizes, key=sizes.__getitem__):
        slots.append(Slot(name, dtypes[name], shapes[name], offset, sizes[name]))
        offset += max(-(-sizes[name] // _ALIGNMENT), 1) * _ALIGNMENT
    return slots


def _extent(slots: list[Slot]) -> int:
    return slots[-1].offset + max(slots[-1].size, 1) if slots else 0


class Block:
    """Tensors in a device buffer, and in a pinned one that is only as large as the calls have needed."""

    def __init__(self, bench: Workbench) -> None:
        self._bench, self._host, self._device = bench, PinnedBuffer(), DeviceBuffer()
        self._slots: list[Slot] = []
        self._views: Arrays = {}

    @property
    def size(self) -> int:
        return self._device.size

    def arrange(self, slots: list[Slot]) -> dict[str, int]:
        """Make room, and give each tensor's address on the device."""
        self._slots, self._views = slots, {}
        self._device.reserve(_extent(slots))
        return {slot.name: self._device.address + slot.offset for slot in slots}

    def on_device(self) -> dict[str, GpuArray]:
        """Valid until the next call."""
        gpu, base, holder = self._bench.gpu, self._device.address, Holder()
        return {name: GpuArray(gpu, base + at, dtype, shape, holder) for name, dtype, shape, at, _ in self._slots}

    def free(self) -> None:
        self._views = {}
        self._host.free()
        self._device.free()

    def _staging(self, slots: list[Slot]) -> Arrays:
        """For all slots, or the first few. Nothing may be on its way to or from the pinned buffer."""
        if len(self._views) < len(slots):
            self._views = {}
            self._host.reserve(_extent(slots))
            memory = self._host.memory()
            self._views = {name: np.ndarray(shape, dtype, memory, at) for name, dtype, shape, at, _ in slots}
        return self._views


class Inputs(Block):
    """Small arrays travel in one copy. Large ones go in pieces, each sent while others are staged."""

    def arrange(self, slots: list[Slot]) -> dict[str, int]:
        self._small = [slot for slot in slots if slot.size < _SMALL_BYTES]
        self._large = slots[len(self._small) :]
        self._threaded = sum(slot.size for slot in self._large) >= THREADED_BYTES
        return super().arrange(slots)

    def upload(self, feed: Tensors, stream: Any, event: Any) -> bool:
        """Whether the GPU may yet have to read some of the feed itself."""
        device, borrowed = self._device.address, False
        on_gpu: list[Slot] = []
        unstaged: list[Slot] = []
        for slot in self._large:
            array = feed[slot.name]
            if type(array) is GpuArray:
                on_gpu.append(slot)
            elif array.flags.c_contiguous and (not self._threaded or is_pinned(array)):
                call(driver.cuMemcpyHtoDAsync, device + slot.offset, array, slot.size, stream)
                borrowed = True
            else:
                unstaged.append(slot)
        if unstaged:
            self._stage_large(feed, unstaged, stream)
        if self._small:
            self._stage_small(feed, on_gpu, stream)
        if on_gpu:  # last, since the small arrays' copy also covers the gaps between them
            self._copy_from_gpu(feed, on_gpu, stream, event)
        return borrowed or bool(on_gpu)

    def _stage_small(self, feed: Tensors, on_gpu: list[Slot], stream: Any) -> None:
        views, end = self._staging(self._small), 0
        for slot in self._small:
            if type(array := feed[slot.name]) is GpuArray:
                on_gpu.append(slot)
            else:
                views[slot.name][...] = array
                end = slot.offset + slot.size
        if end:
            call(driver.cuMemcpyHtoDAsync, self._device.address, self._host.address, end, stream)

    def _stage_large(self, feed: Tensors, slots: list[Slot], stream: Any) -> None:
        views = self._staging(self._slots)
        device, host = self._device.address, self._host.address

        def send(piece: Piece) -> None:
            call(driver.cuMemcpyHtoDAsync, device + piece.offset, host + piece.offset, piece.target.nbytes, stream)

        self._bench.copiers.copy([Piece(views[slot.name], feed[slot.name], slot.offset) for slot in slots], send)

    def _copy_from_gpu(self, feed: Tensors, slots: list[Slot], stream: Any, event: Any) -> None:
        for producer in {feed[slot.name].stream for slot in slots} - {None}:
            call(driver.cuEventRecord, event, producer)
            call(driver.cuStreamWaitEvent, stream, event, 0)
        for slot in slots:
            copy_on_device(self._device.address + slot.offset, feed[slot.name], stream)


class Outputs(Block):
    """Small results, and very large ones, come through the pinned buffer. The driver fetches the others itself."""

    def arrange(self, slots: list[Slot]) -> dict[str, int]:
        large = [slot for slot in slots if slot.size >= _LARGE_RESULT_BYTES]
        self._direct = large if sum(slot.size for slot in large) < _THREADED_RESULT_BYTES else []
        self._staged = slots[: len(slots) - len(self._direct)]
        return super().arrange(slots)

    def prepare_download(self) -> None:
        """Allocates, which `download` may not do while a graph is recorded."""
        self._staging(self._staged)

    def download(self, stream: Any) -> None:
        if self._staged:
            call(driver.cuMemcpyDtoHAsync, self._host.address, self._device.address, _extent(self._staged), stream)

    def download_some(self, on_gpu: Collection[str], stream: Any) -> dict[str, GpuArray]:
        """All but those named, of which it gives copies."""
        wanted = [slot for slot in self._staged if slot.name not in on_gpu]
        if wanted:
            self._staging(self._staged[: self._staged.index(wanted[-1]) + 1])
        for _, _, _, offset, size in wanted:
            call(driver.cuMemcpyDtoHAsync, self._host.address + offset, self._device.address + offset, size, stream)
        copy = self._bench.arrays.copy
        return {name: copy(array, stream) for name, array in self.on_device().items() if name in on_gpu}

    def collect(self, on_gpu: Collection[str], stream: Any) -> Arrays:
        """Copies of all but those named, once the download is complete."""
        views = {name: view for name, view in self._views.items() if name not in on_gpu} if on_gpu else self._views
        if self._host.size < _THREADED_RESULT_BYTES:
            results = {name: view.copy() for name, view in views.items()}
        else:
            results = {name: self._bench.host_arrays.empty(view.shape, view.dtype) for name, view in views.items()}
            self._bench.copiers.copy([Piece(results[name], view) for name, view in views.items()])
        for name, dtype, shape, offset, size in self._direct:
            if name not in on_gpu:
                results[name] = self._bench.host_arrays.empty(shape, dtype)
                with self._bench.gpu:
                    call(driver.cuMemcpyDtoHAsync, results[name], self._device.address + offset, size, stream)
                    call(driver.cuStreamSynchronize, stream)
        return results
