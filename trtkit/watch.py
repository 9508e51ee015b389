"""Track what a loader read, so that it runs again exactly when that has changed."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

import xxhash

from trtkit.files import files_below

Unchanged = Callable[[], bool]

# The coarsest clock of a common file system. A rewrite within one tick leaves the times as they were.
_CLOCK_TICK_NS = 2 * 10**9
_checks: ContextVar[list[Unchanged] | None] = ContextVar("checks", default=None)


@contextlib.contextmanager
def recording() -> Iterator[list[Unchanged]]:
    """Collect a check for each thing that is watched inside the block."""
    checks: list[Unchanged] = []
    token = _checks.set(checks)
    try:
        yield checks
    finally:
        _checks.reset(token)


def watch(unchanged: Unchanged) -> None:
    """Make the loader that is running, if there is one, depend on this check."""
    if (checks := _checks.get()) is not None:
        checks.append(unchanged)


def watch_state(state: Callable[[], object]) -> None:
    before = state()
    watch(lambda: state() == before)


def watch_path(path: Path) -> None:
    """Watch a file, or every file below a folder. Call it before reading them."""
    if _checks.get() is None:
        return
    stats = _stats(path)
    recent = [file for file, stat in stats.items() if time.time_ns() - stat[0] < _CLOCK_TICK_NS]
    digests = _digests(recent)
    watch(lambda: _stats(path) == stats and _digests(recent) == digests)


def _stats(path: Path) -> dict[Path, tuple[int, ...]]:
    stats: dict[Path, tuple[int, ...]] = {}
    for file in files_below(path) if path.is_dir() else [path]:
        with contextlib.suppress(OSError):
            stat = file.stat()
            stats[file] = (max(stat.st_ctime_ns, stat.st_mtime_ns), stat.st_mtime_ns, stat.st_size, stat.st_ino)
    return stats


def _digests(files: list[Path]) -> bytes:
    digest = xxhash.xxh3_128()
    for file in files:
        with contextlib.suppress(OSError), file.open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
    return digest.digest()
