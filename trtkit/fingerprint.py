"""Digests of content, for cache keys. Whatever has no rule here is an error, so nothing is left out unnoticed."""

from __future__ import annotations

import dataclasses
import functools
import importlib.metadata
from collections.abc import Iterator, Mapping
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from trtkit.files import files_below
from trtkit.mapped import BLOCK, blocks

# Those whose code decides what a conversion gives, besides TensorRT.
_PACKAGES = ("numpy", "onnx", "onnx-ir", "onnxruntime", "tf2onnx", "tensorflow", "tensorflow-cpu", "tf-nightly")


def fingerprint(*values: object) -> str:
    """A `Path` stands for the content of its file, or of all the files in its folder."""
    return _digest(values).hex()


@functools.cache
def software() -> str:
    """trtkit's own code, which may change under one version number, and the versions of what it converts with."""
    versions = [[found.version for found in importlib.metadata.distributions(name=name)] for name in _PACKAGES]
    return fingerprint(versions, sorted(Path(__file__).parent.rglob("*.py")))


def _digest(value: object) -> bytes:
    state = xxhash.xxh3_128(f"{type(value).__name__}:".encode())
    for piece in _pieces(value):
        state.update(piece)
    return state.digest()


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, np.ndarray):
        yield _digest((value.dtype, value.shape))
        yield from [_digest(value.tolist())] if value.dtype.kind in "OT" else blocks(value.ravel().view(np.uint8))
    elif isinstance(value, str | Number | np.generic | np.dtype | None):
        yield ascii(value).encode()
    elif isinstance(value, Path):
        yield from _content(value)
    elif isinstance(value, Mapping):
        yield from map(_digest, value.items())
    elif isinstance(value, list | tuple):
        yield from map(_digest, value)
    elif dataclasses.is_dataclass(value):
        yield from (_digest((field.name, getattr(value, field.name))) for field in dataclasses.fields(value))
    elif hasattr(value, "SerializeToString"):
        yield value.SerializeToString(deterministic=True)
    else:
        raise TypeError(f"There is no fingerprint for {type(value).__name__}.")


def _content(path: Path) -> Iterator[bytes]:
    if path.is_dir():
        yield from (_digest((str(file.relative_to(path)), file)) for file in sorted(files_below(path)))
    else:
        with path.open("rb") as file:
            yield from iter(functools.partial(file.read, BLOCK // 16), b"")
