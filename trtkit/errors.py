"""Everything that trtkit raises on purpose, and the phrases that its messages share."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterable, Iterator

_MOST_LISTED = 8


class TrtkitError(Exception):
    """The base of every error that trtkit raises on purpose."""


class OptionError(TrtkitError, ValueError):
    """An argument is not valid, or names something unknown."""


class MissingPackageError(TrtkitError, ImportError):
    """An optional package is missing, too old or broken."""


class FileError(TrtkitError):
    """A file is missing, damaged, of the wrong kind or cannot be written."""


class ConversionError(TrtkitError):
    """A model cannot be converted."""


class NoEngineError(ConversionError):
    """No part of a model became a TensorRT engine."""


class ShapeError(TrtkitError, ValueError):
    """A shape does not suit the model, or lies outside those planned."""


class FeedError(TrtkitError, ValueError):
    """A feed has a wrong name, type, rank or size for the model's inputs."""


class RunError(TrtkitError):
    """A runner cannot start, or failed while running."""


class NoGpuError(RunError):
    """There is no usable NVIDIA GPU."""


class ComparisonError(TrtkitError, AssertionError):
    """A comparison failed; `raise_if_failed()` raises it, with the report as its message."""


@contextlib.contextmanager
def blamed(who: str) -> Iterator[None]:
    """An error of trtkit's from inside keeps its type, and begins by saying whom it concerns."""
    try:
        yield
    except TrtkitError as error:
        raise type(error)(f"{who}: {error}") from error


def listing(names: Iterable[object]) -> str:
    """Quoted names for a message, cut short when there are many."""
    quoted = [repr(name) for name in names]
    more = len(quoted) - _MOST_LISTED
    return (", ".join(quoted[:_MOST_LISTED]) or "none") + (f" and {more} more" if more > 0 else "")


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a wrong one."""
    choices = list(known)
    typed = str(name)
    near = difflib.get_close_matches(typed, choices) or [c for c in choices if typed.lower() in c.lower()][:3]
    if near:
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Choose from {listing(choices)}."


def brief(error: object, limit: int = 600) -> str:
    """Another library's message on one line of bounded length."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[: limit - 3] + "..."
