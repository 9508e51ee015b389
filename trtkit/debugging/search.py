"""Searches that ask a costly question as seldom as they can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
Enough = Callable[[list[T]], bool]


def needed(items: Sequence[T], enough: Enough[T]) -> list[T]:
    """Few items that are enough, given that all are. For k of n it asks about k * log2(n) times.

    The last item of the shortest leading run that is enough must be needed, whatever else it needs beside it.
    """
    found: list[T] = []
    rest = list(items)
    while rest and not enough(found):
        last = shortest(len(rest), lambda count: enough(rest[:count] + found)) - 1  # noqa: B023 (used at once)
        found, rest = [rest[last], *found], rest[:last]
    return found


def shortest(most: int, holds: Callable[[int], bool]) -> int:
    """The least count from 1 on for which it holds, given that it does for `most`."""
    least = 0
    while most - least > 1:
        middle = (least + most) // 2
        least, most = (least, middle) if holds(middle) else (middle, most)
    return most


def pruned(items: Sequence[T], enough: Enough[T], *, run: int = 1) -> list[T]:
    """Drop runs of items, ever shorter, until no single one can go. This does not assume that more is better."""
    kept = list(items)
    while True:
        before, start = len(kept), 0
        while start < len(kept):
            if enough(fewer := kept[:start] + kept[start + run :]):
                kept = fewer
            else:
                start += run
        if run == 1 and len(kept) == before:
            return kept
        run = max(1, min(run, len(kept)) // 2)
