"""Read and write files, with errors that say what a wrong file really is."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from trtkit.errors import FileError, OptionError

PathLike = str | os.PathLike[str]

SAVED_MODEL = "a SavedModel: pass its folder to LoadSavedModel"
KERAS_MODEL = "a Keras model: load it with LoadKeras"
ONNX_MODEL = "an ONNX model: load it with LoadOnnx"
FROZEN_GRAPH = "a TensorFlow graph: load it with LoadFrozenGraph"
CHECKPOINT = "a TensorFlow checkpoint: load it with LoadCheckpoint"
KERAS_WEIGHTS = "a Keras weight file: load it with LoadCheckpoint(path, model=)"
TRT_GRAPH = "a saved TrtGraph: load it with LoadTrtGraph"
ENGINE = "a TensorRT engine: load it with LoadEngine"
RUN_RESULTS = "saved RunResults: load them with RunResults.load"
ARRAYS = "NumPy's arrays, which are data: name a model here, and pass those as data="

_LARGEST_PROTOBUF = 2**31


def as_path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"{what} must be a path, not {path!r:.80}.")
    return Path(path).expanduser()


def in_short(kind: str) -> str:
    """One of the kinds above, without its advice."""
    return kind.partition(":")[0]


def wrong_file(path: Path, wanted: str, cause: str) -> FileError:
    """The error for a path that did not load as `wanted`, one of the kinds above."""
    from trtkit.recognition import kind_of

    problem = f"Cannot load {str(path)!r} as {in_short(wanted)}"
    if not path.exists():
        return FileError(f"{problem}: it does not exist. Check the path; it resolves to {path.absolute()}.")
    try:
        found = kind_of(path)
    except OSError as error:
        return FileError(f"{problem}: {error.strerror}. Check its permissions.")
    if found not in (None, wanted):
        return FileError(f"{problem}. It is {found}.")
    guess = "truncated or damaged" if found else "damaged or another kind of file"
    return FileError(f"{problem}: {cause.rstrip('.')}. It may be {guess}; export or download it again.")


def read_bytes(path: Path, wanted: str) -> bytes:
    try:
        if path.stat().st_size >= _LARGEST_PROTOBUF:
            raise wrong_file(path, wanted, "it is 2 GB or more, which no such file can be")
        return path.read_bytes()
    except OSError as error:
        raise wrong_file(path, wanted, str(error.strerror)) from error


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete, and never before."""
    target = path.resolve()  # write through a symbolic link rather than over it
    partial = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise FileError(
            f"Cannot write {str(path)!r}: {error.strerror}. Name a file in a writable folder with free space."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_large(path: Path, blocks: Iterable[memoryview], size: int) -> None:
    """An `atomic_write` that reserves its space at once, and has the disk work while it writes."""
    from concurrent.futures import Future, ThreadPoolExecutor

    with atomic_write(path) as file, ThreadPoolExecutor(1) as flusher:
        with contextlib.suppress(AttributeError, OSError):  # only faster; a full disk shows when writing
            os.posix_fallocate(file.fileno(), 0, size)
        flushes: list[Future[None]] = []
        for block in blocks:
            file.write(block)
            if not flushes or flushes[-1].done():
                flushes.append(flusher.submit(os.fsync, file.fileno()))
        for flush in flushes:
            flush.result()  # the system reports a failed write only once
