"""Copy large arrays on several cores. One core is several times slower than the bus."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trtkit.tensors import Array
from trtkit.trt.crew import Crew

THREADED_BYTES = 3 << 20
_MOST_THREADS = 6
# Each piece costs a hand-over of Python's lock, so there are few: two a thread, or more where they would be huge.
_LEAST_PIECE, _MOST_PIECE = 3 << 19, 16 << 20


class Piece(NamedTuple):
    target: Array
    source: Array
    offset: int = 0  # where the target begins in its buffer


class Copiers:
    """The helping threads work `within` a context."""

    def __init__(self, within: contextlib.AbstractContextManager[object]) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._helpers, self._within = min(cores, _MOST_THREADS) - 1, within
        self._crew = Crew(self._helpers, "trtkit-copying")

    def copy(self, wholes: Sequence[Piece], copied: Callable[[Piece], None] | None = None) -> None:
        """`copied` is called for each piece, on the thread that copied it. No thread still writes afterwards."""
        total = sum(whole.target.nbytes for whole in wholes)
        size = min(max(total // (2 * _MOST_THREADS), _LEAST_PIECE), _MOST_PIECE)
        pieces = collections.deque(piece for whole in wholes for piece in split(whole, size))

        def work() -> None:
            while True:
                try:
                    piece = pieces.popleft()
                except IndexError:
                    return
                piece.target[...] = piece.source
                if copied is not None:
                    copied(piece)

        def lend_a_hand(busy: threading.RLock) -> None:
            if busy.acquire(blocking=False):  # or the caller has done it all
                try:
                    with self._within:
                        work()
                except Exception as error:
                    errors.append(error)
                finally:
                    busy.release()

        errors: list[Exception] = []
        count = min(self._helpers, len(pieces) - 1) if total >= THREADED_BYTES else 0
        helpers = [threading.RLock() for _ in range(count)]
        try:
            for busy in helpers:
                self._crew.submit(functools.partial(lend_a_hand, busy))
            work()
            _wait_for(helpers)
        except BaseException:
            pieces.clear()
            _wait_for(helpers)
            raise
        if errors:
            raise errors[0]

    def close(self) -> None:
        self._crew.close()


def _wait_for(helpers: list[threading.RLock]) -> None:
    for busy in helpers:
        busy.acquire()


def split(whole: Piece, size: int) -> list[Piece]:
    """Into pieces of about `size` bytes. The target is row-major."""
    target, source, offset = whole
    if (count := target.nbytes // size) < 2:
        return [whole]
    if source.flags.c_contiguous:
        target, source = target.reshape(-1), source.reshape(-1)
    while len(target) == 1:
        target, source = target[0], source[0]
    step = -(-len(target) // count)
    return [
        part
        for at in range(0, len(target), step)
        for piece in [Piece(target[at : at + step], source[at : at + step], offset + at * target.strides[0])]
        for part in split(piece, size)
    ]
