"""Folders of files that only save time: private to the user, bounded in size, and safe to share between processes."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from trtkit.errors import FileError, OptionError

_LIMIT = "TRTKIT_CACHE_GB"
_DEFAULT_GIGABYTES = 20
_log = logging.getLogger("trtkit")


@dataclass(frozen=True)
class Shelf:
    """One kind of entry, which may take `share` of the cache's size. The least recently used go first."""

    name: str
    share: float

    def find(self, key: str) -> Path | None:
        if not _limit():
            return None
        path = self._folder() / key
        try:
            _check_private(path.parent)
            _mark_used(path)
        except OSError:
            return None
        return path

    def put(self, key: str, size: int, write: Callable[[Path], None]) -> None:
        """`write` must be atomic. An entry of a `size` that could never stay is left out."""
        folder, room = self._folder(), _limit() * self.share
        if size > room:
            return
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _check_private(folder)
            _evict(folder, room - size)
            write(folder / key)
            with contextlib.suppress(FileNotFoundError):  # evicted by another process already
                _mark_used(folder / key)
        except (OSError, FileError) as error:
            _log.warning("Nothing is cached, so this work will be done again. Set TRTKIT_CACHE_DIR. (%s)", error)
        else:
            _evict(folder, room)  # others may have written meanwhile

    def _folder(self) -> Path:
        root = os.environ.get("TRTKIT_CACHE_DIR") or platformdirs.user_cache_dir("trtkit")
        return Path(root).expanduser() / self.name


def _mark_used(path: Path) -> None:
    """The file system's own clock is too coarse to order two uses."""
    os.utime(path, ns=(now := time.time_ns(), now))


def _limit() -> float:
    text = os.environ.get(_LIMIT) or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if (gigabytes := float(text)) >= 0:
            return gigabytes * 2**30
    raise OptionError(f"{_LIMIT} must be a number of gigabytes, or 0 for no cache, not {text!r}.")


def _check_private(folder: Path) -> None:
    """Engines and kernels are native code, so nobody else may be able to put any there."""
    status = folder.stat()
    if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise PermissionError(f"other users can write to {folder}")


def _evict(folder: Path, room: float) -> None:
    """What a killed process left half written counts too, and so goes in time."""
    found = []
    with contextlib.suppress(OSError):
        for file in folder.iterdir():
            with contextlib.suppress(OSError):  # another process may be evicting too
                status = file.stat()
                found.append((status.st_mtime_ns, status.st_size, file))
    for _, size, file in sorted(found, reverse=True):
        if (room := room - size) < 0:
            with contextlib.suppress(OSError):
                file.unlink()
