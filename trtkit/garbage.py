"""Keep Python's garbage collector from walking through TensorFlow's million objects again and again."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collecting_only_new_objects() -> Iterator[None]:
    """A program that has frozen objects itself is left alone, since they would thaw with these."""
    if gc.get_freeze_count():
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
