"""Time contenders in turns, so that a drift in the clocks touches all alike."""

from __future__ import annotations

import collections
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from trtkit.garbage import collecting_only_new_objects
from trtkit.tensors import Array

_MOST_KEPT = 100_000
_LONGEST_TURN = 100_000  # calls


class Clock(Protocol):
    calls: int
    seconds: float

    def time(self, feeds: Iterator[Any], calls: int) -> None: ...


class EachCall:
    """Times calls one by one. Of very many it keeps an even random sample."""

    def __init__(self, call: Callable[[Any], object]) -> None:
        self._call, self._random, self._chance = call, np.random.default_rng(0), 1.0
        self.calls, self.seconds, self.fastest, self.slowest = 0, 0.0, math.inf, 0.0
        self.kept: Array = np.empty(0)

    def time(self, feeds: Iterator[Any], calls: int) -> None:
        call, now, times = self._call, time.perf_counter, []
        for feed in itertools.islice(feeds, calls):
            start = now()
            call(feed)
            times.append(now() - start)
        self.calls, self.seconds = self.calls + calls, self.seconds + sum(times)
        self.fastest, self.slowest = min(self.fastest, min(times)), max(self.slowest, max(times))
        self.kept = np.concatenate([self.kept, self._sample(np.array(times), self._chance)])
        while len(self.kept) > _MOST_KEPT:
            self.kept, self._chance = self._sample(self.kept, 0.5), self._chance / 2

    def _sample(self, times: Array, chance: float) -> Array:
        return times[self._random.random(len(times)) < chance]


class Stream:
    """Times a run of calls as a whole, since they may overlap."""

    def __init__(self, call_many: Callable[[Iterable[Any]], Iterable[object]]) -> None:
        self._call_many, self.calls, self.seconds = call_many, 0, 0.0

    def time(self, feeds: Iterator[Any], calls: int) -> None:
        start = time.perf_counter()
        collections.deque(self._call_many(itertools.islice(feeds, calls)), maxlen=0)
        self.calls, self.seconds = self.calls + calls, self.seconds + time.perf_counter() - start


# How many calls a clock makes in a round, which counts from 1.
Quota = Callable[[Clock, int], int]


def take_turns(
    clocks: Mapping[str, Clock],
    feeds: Sequence[Any],
    rounds: int,
    quota: Quota,
    before_turn: Callable[[str], None] = lambda name: None,
) -> None:
    """Each clock goes round the feeds, and takes up where its last turn ended."""
    cycles = {name: itertools.cycle(feeds) for name in clocks}
    with collecting_only_new_objects():
        for number in range(1, rounds + 1):
            for name, clock in clocks.items():
                before_turn(name)
                while (calls := quota(clock, number)) > 0:
                    clock.time(cycles[name], min(calls, _LONGEST_TURN))


def by_calls(calls: int, rounds: int) -> Quota:
    return lambda clock, number: calls * number // rounds - clock.calls


def by_seconds(seconds: float, rounds: int, feeds: int, fewest: int, step: int = 1) -> Quota:
    """At least `fewest` calls, in turns of at least `step`. It ends on the last feed, so all get the same mix."""

    def quota(clock: Clock, number: int) -> int:
        owed = step * math.ceil(fewest * number / rounds / step) - clock.calls
        fitting = int((seconds * number / rounds - clock.seconds) * clock.calls / clock.seconds) if clock.calls else 0
        calls = max(owed, fitting if fitting >= step else 0)
        return calls + -(clock.calls + calls) % feeds if number == rounds else calls

    return quota
