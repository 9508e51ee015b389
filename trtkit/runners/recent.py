"""Keep open what was built for the last few unplanned shapes."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

from trtkit.errors import RunError
from trtkit.graph.trt_graph import MOST_NEW_SHAPES
from trtkit.tensors import Tensors
from trtkit.trt.terms import CLOSED, Pending


class _Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T", bound=_Closable)


class Recent(Generic[T]):
    """The least recently used is closed to make room, but not while a call is using it."""

    def __init__(self) -> None:
        self._open: dict[Hashable, T] = {}
        self._calls: Counter[Hashable] = Counter()
        self._closed = False
        self._lock = threading.RLock()
        self._opening = threading.RLock()  # a build holds up no call that needs none

    def __contains__(self, key: Hashable) -> bool:
        return key in self._open

    def start(self, key: Hashable, open_new: Callable[[], T], start: Callable[[T], Pending]) -> Pending:
        def finish() -> Tensors:
            try:
                return pending()
            finally:
                self._count(key, -1)

        self._count(key, 1)
        try:
            pending = start(self._open.get(key) or self._add(key, open_new))
        except BaseException:
            self._count(key, -1)
            raise
        return finish

    def close(self) -> None:
        self._closed = True
        with self._opening, contextlib.ExitStack() as cleanup, self._lock:
            while self._open:
                cleanup.callback(self._open.popitem()[1].close)

    def _count(self, key: Hashable, change: int) -> None:
        with self._lock:
            self._calls[key] += change
            if not self._calls[key]:
                del self._calls[key]
            if key in self._open:
                self._open[key] = self._open.pop(key)

    def _add(self, key: Hashable, open_new: Callable[[], T]) -> T:
        with self._opening, contextlib.ExitStack() as cleanup:
            if self._closed:
                raise RunError(CLOSED)
            opened = self._open.get(key) or open_new()
            with self._lock:
                self._open[key] = opened
                unused = [old for old in self._open if old not in self._calls]
                for old in unused[: max(len(self._open) - MOST_NEW_SHAPES, 0)]:
                    cleanup.callback(self._open.pop(old).close)
            return opened
