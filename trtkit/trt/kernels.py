"""The kernels that TensorRT-RTX has compiled for an engine, which all its contexts share."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from trtkit.mapped import Blob
from trtkit.trt.crew import lock_for_chores
from trtkit.trt.cuda import Gpu, keep_after_fork, setup_lock
from trtkit.trt.kernel_cache import KernelCache

T = TypeVar("T")

_MOST_KEYS = 4096
# TensorRT-RTX leaks 150 KB whenever it reads or writes kernels, so those of an engine that keeps being opened stay.
OPENINGS_TO_STAY = 8
_MOST_STAYING, _MOST_KEYS_STAYING = 8, 16  # each shape's kernels take megabytes
_openings: collections.deque[Hashable] = collections.deque(maxlen=OPENINGS_TO_STAY * _MOST_STAYING)
_staying: dict[Hashable, Kernels] = {}


class Kernels:
    """Open and close them with the GPU current and `setup_lock` held."""

    def __init__(self, engine: Any, file: KernelCache, name: Hashable) -> None:
        self._file, self._name = file, name
        self._general_lock = lock_for_chores()
        self._met: set[tuple[Hashable, bool]] = set()
        self._unsaved, self._few = True, True
        keep_after_fork(self)
        self.cache = engine.create_runtime_config().create_runtime_cache()
        stored = file.read()
        self.on_disk = bool(stored and self.cache.deserialize(stored))  # not after a change of driver

    @classmethod
    def open(cls, engine: Any, plan: Blob, gpu: Gpu) -> Kernels:
        file = KernelCache(plan, gpu.name)
        _openings.append(name := (file.key, gpu.ordinal))
        return _staying.pop(name, None) or cls(engine, file, name)

    def in_turn(self, key: Hashable, work: Callable[[], T], *, specialised: bool) -> T:
        """Do `work` with a context whose shapes `key` stands for.

        TensorRT-RTX crashes if contexts use kernels that another is still compiling. So one thread compiles at a
        time, and general kernels, which serve every shape, are not launched while some of them are compiled.
        """
        if specialised:
            with setup_lock:
                return work()
        with self._general_lock:
            if (key, specialised) in self._met:
                return work()
            with setup_lock:
                return work()

    def note_run(self, key: Hashable, *, specialised: bool) -> None:
        if (key, specialised) not in self._met:
            if len(self._met) >= _MOST_KEYS:
                self._met.clear()
            self._met.add((key, specialised))
            self._unsaved, self._few = True, self._few and len(self._met) <= _MOST_KEYS_STAYING

    def save(self) -> None:
        if self._unsaved and (content := self.cache.serialize()) is not None:
            self._file.write(memoryview(content))
            self._unsaved, self.on_disk = False, True

    def close(self) -> None:
        """After the contexts that used them."""
        stays = self._few and _openings.count(self._name) >= OPENINGS_TO_STAY
        try:
            self.save()
        finally:
            if not stays:
                self.cache = None
        if stays:
            _staying[self._name] = self
            if len(_staying) > _MOST_STAYING:
                del _staying[next(iter(_staying))]
