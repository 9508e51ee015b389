"""Read and write files, with errors that say what a wrong file really is."""

from __future__ import annotations

import contextlib
import os
import re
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

_LARGEST_PROTOBUF = 2**31

# How each kind of file begins. These only word an error; they never decide how a file is read.
_OPENINGS = [
    (rb"\Z", "empty: export or download it again"),
    (rb"version https://git-lfs", "a Git LFS pointer: fetch the real file with `git lfs pull`"),
    (rb"\s*<(?i:!doctype|html)", "a web page: download the model again"),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text: save it as UTF-8"),
    (rb"\x1f\x8b", "a gzip archive: unpack it first"),
    (rb"PK\x03\x04.{26}trtkit\.json", TRT_GRAPH),
    (rb"PK\x03\x04.{26}(metadata|config)\.json|\x89HDF", KERAS_MODEL),
    (rb"PK\x03\x04", "a zip archive or a PyTorch checkpoint: unpack it, or export it to ONNX"),
    (rb"trtkit results ", RUN_RESULTS),
    (rb"[fv]trt", ENGINE),
    (rb".{4}TFL3", "a TensorFlow Lite model: convert the model that it came from"),
    (
        rb"\x08\x01\x10|version: 1\s+descriptor_core_version",
        "a UFF file, a format that TensorRT has dropped: load the frozen graph that it was made from with "
        "LoadFrozenGraph, or the SavedModel with LoadSavedModel",
    ),
    (rb"model_checkpoint_path:", CHECKPOINT),
    (rb"\x08\x01\x12|saved_model_schema_version", SAVED_MODEL),
    (rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a]", ONNX_MODEL),
    (rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\n|(\xef\xbb\xbf)?\s*node\s*\{", FROZEN_GRAPH),
]


def as_path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"{what} must be a path, not {path!r:.80}.")
    return Path(path).expanduser()


def wrong_file(path: Path, wanted: str, cause: str) -> FileError:
    """The error for a path that did not load as `wanted`, one of the kinds above."""
    problem = f"Cannot load {str(path)!r} as {wanted.partition(':')[0]}"
    if not path.exists():
        return FileError(f"{problem}: it does not exist. Check the path; it resolves to {path.absolute()}.")
    try:
        found = _kind_of(path)
    except OSError as error:
        return FileError(f"{problem}: {error.strerror}. Check its permissions.")
    if found not in (None, wanted):
        return FileError(f"{problem}. It is {found}.")
    guess = "truncated or damaged" if found else "damaged or another kind of file"
    return FileError(f"{problem}: {cause.rstrip('.')}. It may be {guess}; export or download it again.")


def _kind_of(path: Path) -> str | None:
    if path.is_dir():
        if any(path.glob("saved_model.pb*")):
            return SAVED_MODEL
        if nested := next(path.glob("*/saved_model.pb*"), None):
            return f"a folder with no saved_model.pb: name a file in it, or the SavedModel {nested.parent}"
        if any(path.glob("*.index")):
            return CHECKPOINT
        return "a folder with no saved_model.pb: name the model's file"
    if re.search(r"\.(index|meta|data-\d+-of-\d+)$", path.name):
        return CHECKPOINT
    with path.open("rb") as file:
        opening = file.read(64)
    found = next((kind for pattern, kind in _OPENINGS if re.match(pattern, opening, re.DOTALL)), None)
    return KERAS_WEIGHTS if found == KERAS_MODEL and path.name.endswith(".weights.h5") else found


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
