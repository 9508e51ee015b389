"""Find the files that hold data, in a folder as people keep it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from trtkit.errors import FileError, brief

# Besides all whose name starts with a dot: copies and thumbnails that archivers and file servers leave behind.
_HIDDEN = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_NUMBER = re.compile(r"(\d+)")


def suffix_of(file: str) -> str:
    return os.path.splitext(file)[1].lower()  # noqa: PTH122 (a Path costs ten times the time and memory)


def unreadable(file: str | Path, cause: object, advice: str) -> FileError:
    if isinstance(cause, FileNotFoundError):
        cause, advice = "it does not exist", f"Check the path; it resolves to {Path(file).resolve()}"
    elif isinstance(cause, PermissionError):
        cause, advice = cause.strerror, "Check its permissions"
    return FileError(f"Cannot read {str(file)!r}: {brief(cause).rstrip('.')}. {advice}.")


def files_at(path: Path, suffixes: Collection[str]) -> list[str]:
    """The file itself, or those below the folder that have one of these suffixes, with 2 before 10."""
    try:
        path.stat()
        return [file for file in _below(path, ()) if suffix_of(file) in suffixes] if path.is_dir() else [str(path)]
    except OSError as error:
        raise unreadable(error.filename or path, error, "Check the path") from error


def _below(folder: Path, parents: tuple[Path, ...]) -> Iterator[str]:
    if (real := folder.resolve()) in parents:  # a link back up
        return
    with os.scandir(folder) as entries:
        found = {e.name: e.is_dir() for e in entries if not e.name.startswith(".") and e.name not in _HIDDEN}
    for name in sorted(found, key=_natural):
        if found[name]:
            yield from _below(folder / name, (*parents, real))
        else:
            yield f"{folder}{os.sep}{name}"


def _natural(name: str) -> tuple[str, str]:
    return _NUMBER.sub(lambda number: number[0].zfill(24), name.casefold()), name
