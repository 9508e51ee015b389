"""Large weights stay in files, mapped into memory, so that they cost none while nothing reads them."""

from __future__ import annotations

import contextlib
import mmap
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from trtkit.errors import FileError
from trtkit.tensors import Array

WEIGHTS_FILE = "weights"  # what a packed model calls its external data
BLOCK = 1 << 24
_SECONDS_RESIDENT = 0.05

Blob = bytes | Array  # a large one is mapped

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_lock = threading.Lock()


@dataclass(frozen=True, eq=False, repr=False)
class PackedModel:
    """A serialized ONNX model. A protobuf holds only 2 GB, so a large one keeps its weights as external data."""

    content: bytes
    weights: Array | None = None

    @property
    def size(self) -> int:
        return len(self.content) + (0 if self.weights is None else self.weights.size)


def map_file(file: IO[bytes]) -> Array:
    """Its bytes, read-only. They outlive the file's handle and its name."""
    if not file.seek(0, 2):
        return np.zeros(0, np.uint8)
    with _lock:
        _mappings.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return np.frombuffer(mapping, np.uint8)


def spill(parts: Iterable[Any]) -> Array:
    """These buffers one after another, in a file that has no name."""
    try:
        with tempfile.TemporaryFile() as file:
            for part in parts:
                file.writelines(blocks(part))
            file.flush()
            return map_file(file)
    except OSError as error:
        problem = f"Cannot keep a large model's weights in {tempfile.gettempdir()}: {error.strerror}"
        raise FileError(f"{problem}. Set TMPDIR to a folder with free space.") from error


def blocks(content: Any) -> Iterator[memoryview]:
    """A flat buffer of bytes, piece by piece. A mapped one is never in memory as a whole."""
    view = memoryview(content)
    for start in range(0, len(view), BLOCK):
        yield view[start : start + BLOCK]
        shed()


def shed() -> None:
    """Hand back the pages that have been read. They come again from the system's cache."""
    with _lock:
        for mapping in _mappings if hasattr(mmap, "MADV_DONTNEED") else ():
            mapping.madvise(mmap.MADV_DONTNEED)


@contextlib.contextmanager
def shedding() -> Iterator[None]:
    """`shed` all along, around work that reads every weight."""
    done = threading.Event()

    def keep_shedding() -> None:
        while not done.wait(_SECONDS_RESIDENT):
            shed()

    thread = threading.Thread(target=keep_shedding, name="trtkit-shedding", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
