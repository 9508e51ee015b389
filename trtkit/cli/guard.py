"""Before any work, refuse to write where that would lose something or fail."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from trtkit import recognition
from trtkit.errors import FileError, OptionError


def check_outputs(written: Sequence[Path], read: Sequence[Path], *, force: bool) -> None:
    for index, path in enumerate(written):
        name = repr(str(path))
        if path.resolve() in (other.resolve() for other in written[:index]):
            raise OptionError(f"{name} is named for two outputs. Give each its own path.")
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a folder that cannot be read)
            _check_writable(path)
            continue
        if any(_is_part_of(path, source) for given in read for source in _parts(given)):
            raise OptionError(f"{name} is an input of this command, and is never overwritten. Name another output.")
        if not path.is_file():
            raise OptionError(f"{name} is a {'folder' if path.is_dir() else 'device'}. Name a file to write.")
        if not force:
            raise OptionError(f"{name} exists. Add --force to replace it, or name another output.")
        _check_writable(path)


def _check_writable(path: Path) -> None:
    folder = next(filter(os.path.exists, path.resolve().parents))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise FileError(f"Cannot write {str(path)!r}: {folder} is not a writable folder. Name another output.")


def _is_part_of(path: Path, source: Path) -> bool:
    if not source.is_dir():
        return source.exists() and path.samefile(source)
    # An earlier conversion may lie beside the feeds or the variables, and is not read with them.
    inside = any(
        source.samefile(folder)
        for form in (path.parent.resolve() / path.name, path.resolve())
        for folder in form.parents
    )
    return inside and recognition.kind_of(path) != recognition.TRT_GRAPH


def _parts(path: Path) -> Iterator[Path]:
    """The path, and what is read along with it."""
    yield path
    try:
        kind = None if path.is_dir() else recognition.kind_of(path)
    except OSError:  # reading it will say what is wrong
        return
    if kind == recognition.SAVED_MODEL:
        yield path.parent
    elif kind == recognition.CHECKPOINT:
        yield from (
            [path.parent]
            if path.name == "checkpoint"
            else [*recognition.checkpoint_files(path), path.parent / "checkpoint"]
        )
    elif kind == recognition.ONNX_MODEL:
        yield from _weight_files(path)


def _weight_files(path: Path) -> set[Path]:
    import onnx
    from google.protobuf.message import DecodeError

    from trtkit.onnx.external import all_tensors, entries, is_external

    try:
        tensors = all_tensors(onnx.ModelProto.FromString(recognition.read_bytes(path, recognition.ONNX_MODEL)))
    except DecodeError:
        return set()
    return {path.parent / entries(tensor).get("location", path.name) for tensor in tensors if is_external(tensor)}
