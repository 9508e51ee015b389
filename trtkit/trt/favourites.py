"""Choose the shapes of a range that get a lane, and so a CUDA graph, of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

MISSES_FOR_A_PLACE = 8
_MARGIN_TO_DISPLACE = 32  # with the factor of two, wide enough that chance alone displaces none
_CALLS_TO_HALVE = 4096


@dataclass(eq=False)
class Favourite(Generic[T]):
    key: Hashable
    lane: T
    size: int
    uses: int = 0
    busy: bool = False


class Favourites(Generic[T]):
    """The most used lately, within a number and a size. One key may have several, for calls that overlap."""

    def __init__(self, most: int, most_bytes: int) -> None:
        self._most, self._most_bytes = most, most_bytes
        self._by_key: dict[Hashable, list[Favourite[T]]] = {}
        self._all: list[Favourite[T]] = []
        self._misses: Counter[Hashable] = Counter()
        self._calls = self._bytes = 0
        self._least_uses = 0  # a lower bound, which spares most misses a search

    def take(self, key: Hashable) -> Favourite[T] | None:
        """An idle one, now busy until its taker says otherwise."""
        self._calls += 1
        if self._calls % _CALLS_TO_HALVE == 0:
            self._forget_half()
        for favourite in self._by_key.get(key, ()):
            if not favourite.busy:
                favourite.busy = True
                favourite.uses += 1
                return favourite
        self._misses[key] += 1
        return None

    def make_room(self, key: Hashable, size: int) -> list[T] | None:
        """The lanes that give way, or `None` if the key has not earned a place. The first place is always free."""
        misses = self._misses[key]
        if misses < MISSES_FOR_A_PLACE:
            return None
        if self._fits(len(self._all), self._bytes + size):
            return []
        if misses <= 2 * self._least_uses + _MARGIN_TO_DISPLACE:
            return None
        ranked = sorted(self._all, key=lambda favourite: favourite.uses)
        self._least_uses = ranked[0].uses if ranked else 0
        losers: list[Favourite[T]] = []
        for favourite in (favourite for favourite in ranked if not favourite.busy):
            losers.append(favourite)
            if misses <= 2 * sum(loser.uses for loser in losers) + _MARGIN_TO_DISPLACE:
                break
            if self._fits(len(ranked) - len(losers), self._bytes + size - sum(loser.size for loser in losers)):
                return [self._remove(loser) for loser in losers]
        return None

    def add(self, key: Hashable, lane: T, size: int) -> None:
        favourite = Favourite(key, lane, size, self._misses.pop(key, 0))
        self._by_key.setdefault(key, []).append(favourite)
        self._all.append(favourite)
        self._bytes += size
        self._least_uses = min(self._least_uses, favourite.uses)

    def put_off(self, key: Hashable) -> None:
        """For a while, after its lane could not be made."""
        self._misses[key] = -_CALLS_TO_HALVE

    def give_up_idle(self) -> list[T]:
        return [self._remove(favourite) for favourite in self._all[:] if not favourite.busy]

    def _fits(self, others: int, total: int) -> bool:
        return others < self._most and (not others or total <= self._most_bytes)

    def _remove(self, favourite: Favourite[T]) -> T:
        self._all.remove(favourite)
        self._by_key[favourite.key].remove(favourite)
        if not self._by_key[favourite.key]:
            del self._by_key[favourite.key]
        self._bytes -= favourite.size
        return favourite.lane

    def _forget_half(self) -> None:
        self._misses = Counter({key: misses // 2 for key, misses in self._misses.items() if misses > 1})
        self._least_uses //= 2
        for favourite in self._all:
            favourite.uses //= 2
