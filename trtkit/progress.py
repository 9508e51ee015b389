"""A progress bar on standard error, for work that takes a while and only on a terminal."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_DELAY = 1.0  # quicker work shows nothing
_lock = threading.Lock()
_display: Any = None  # nested work shares it, since only one can hold the cursor


@contextlib.contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Call what it gives after each step. With no `total` the bar shows only that work goes on."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda: None
        return
    bar = _Bar(title, total)
    timer = threading.Timer(_DELAY, bar.show)
    timer.daemon = True
    timer.start()
    try:
        yield bar.advance
    finally:
        timer.cancel()
        timer.join()
        bar.remove()


class _Bar:
    def __init__(self, title: str, total: int | None) -> None:
        self._title, self._total, self._done, self._began = title, total, 0, time.monotonic()
        self._task: Any = None

    def advance(self) -> None:
        self._done += 1
        if self._task is not None:
            _display.update(self._task, completed=self._done, count=self._count())

    def show(self) -> None:
        global _display
        with _lock:
            _display = _display or _new_display()
            self._task = _display.add_task(self._title, total=self._total, completed=self._done, count=self._count())
            _display.tasks[-1].start_time = self._began
            _display.start()

    def remove(self) -> None:
        global _display
        with _lock:
            if self._task is not None:
                _display.remove_task(self._task)
                if not _display.tasks:
                    _display.stop()
                    _display = None

    def _count(self) -> str:
        return f"{self._done}/{self._total}" if self._total else str(self._done or "")


def _new_display() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    columns = "{task.description}", BarColumn(), "{task.fields[count]}", TimeElapsedColumn(), TimeRemainingColumn()
    return Progress(*columns, console=Console(file=sys.stderr), transient=True, redirect_stdout=sys.stdout.isatty())
