"""Data that can be read only once, made to serve again."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any


class Replay:
    """Reads no further than it is asked to. It pickles if its iterator does, which `itertools.tee` does not."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._unread = items
        self._read: list[Any] = []

    def __repr__(self) -> str:
        return repr(self._unread)

    def __iter__(self) -> Iterator[Any]:
        for index in itertools.count():
            if index == len(self._read):
                self._read.extend(itertools.islice(self._unread, 1))
                if index == len(self._read):
                    return
            yield self._read[index]
