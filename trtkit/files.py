"""Check paths, list folders, and write files whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from trtkit.errors import FileError, OptionError

PathLike = str | os.PathLike[str]


def as_path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"{what} must be a path, not {path!r:.80}.")
    return Path(path).expanduser()


def files_below(folder: Path) -> Iterator[Path]:
    """At any depth and through links, as a reader finds them. A link back up is not followed."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        if here.is_symlink() and any(map(here.samefile, here.parents[: len(here.parts) - len(folder.parts)])):
            folders.clear()
        else:
            yield from (here / name for name in names)


def partial_name() -> str:
    """A hidden name for what is still being written."""
    return f".{secrets.token_hex(8)}.partial"


def report_suffix(path: PathLike, suffixes: Collection[str]) -> str:
    """The one of `suffixes` that says which report to write."""
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        *others, last = (f"{name} (JUnit)" if name == ".xml" else name for name in suffixes)
        choice = f"{', '.join(others)} or {last}" if others else last
        raise OptionError(f"Cannot tell which report {str(path)!r} is. End it in {choice}.")
    return suffix


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete, and never before."""
    target = path.resolve()  # write through a symbolic link rather than over it
    partial = target.parent / partial_name()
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


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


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
