"""Standard output holds the result and nothing else. All other words go to standard error."""

from __future__ import annotations

import contextlib
import ctypes
import logging
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from trtkit.display import printable

_COLOURS = {"error": 31, "warning": 33}


def out(text: str, *, utf8: bool = False) -> None:
    """What the terminal cannot encode is escaped, unless the text is a program's input."""
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(f"{text}\n".encode("utf-8" if utf8 else sys.stdout.encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(label: str | None, text: str) -> None:
    coloured = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    start = f"\x1b[1;{_COLOURS[label]}m{label}:\x1b[0m " if coloured and label in _COLOURS else f"{label}: "
    print(start * bool(label) + "\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


@contextlib.contextmanager
def working(warnings: list[str]) -> Iterator[None]:
    """A scope in which whatever prints, in Python or in native code, prints to standard error."""
    log, handler = logging.getLogger("trtkit"), _Handler(warnings)
    with contextlib.ExitStack() as undo:
        undo.callback(log.setLevel, log.level)
        undo.callback(setattr, log, "propagate", log.propagate)
        undo.callback(log.removeHandler, handler)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        log.propagate = False  # TensorFlow gives the root a handler
        undo.callback(os.close, kept := os.dup(1))
        undo.callback(os.dup2, kept, 1)
        undo.callback(_flush, sys.stdout)
        os.dup2(2, 1)
        undo.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield


def _flush(stream: TextIO) -> None:
    stream.flush()
    with contextlib.suppress(OSError, TypeError):  # Windows has no one C library
        ctypes.CDLL(None).fflush(None)


class _Handler(logging.Handler):
    def __init__(self, warnings: list[str]) -> None:
        super().__init__()
        self._warnings = warnings

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        self._warnings += [record.getMessage()] * is_warning
        tell("warning" if is_warning else None, record.getMessage())
