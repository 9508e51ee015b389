"""The feeds that a measurement goes round. They are made before any clock starts, and never copied or converted."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtkit.compare.calls import LocalCaller, shared_signature
from trtkit.data import Data, DataLoader, check_data, iterate_feeds
from trtkit.display import counted
from trtkit.errors import blamed
from trtkit.feeds import Feed, as_array
from trtkit.runners.base import Runner
from trtkit.runners.converted import TrtRunner
from trtkit.tensors import as_count

_MOST_BYTES = 2**30
_LONGEST_SHAPE = 8


@dataclass(frozen=True)
class Workload:
    feeds: Sequence[Feed]
    is_all: bool  # whether the data holds no more
    one_of_each_shape: Sequence[int]

    def warm_up(self, runner: Runner, name: str, calls: int) -> None:
        for index in self.one_of_each_shape:
            with blamed(f"{name}, on feed {index}"):
                for _ in range(calls):
                    runner.infer(self.feeds[index])
                # Calls that overlap take turns on several sets of buffers.
                if isinstance(runner, TrtRunner):
                    collections.deque(runner.infer_many([self.feeds[index]] * 3 * calls), maxlen=0)
                    if calls:
                        runner.warm_up(self.feeds[index])

    def notes(self) -> list[str]:
        feeds, shapes = counted(len(self.feeds), "feed"), len(self.one_of_each_shape)
        notes = [f"The figures mix feeds of {shapes} shapes."] * (shapes > 1)
        return notes + [f"Only the first {feeds} of the data ran: at most max_feeds, or 1 GiB."] * (not self.is_all)


@contextlib.contextmanager
def prepared(runners: Sequence[Runner], data: Data | None, max_feeds: int) -> Iterator[Workload]:
    """Enters the runners, and reads the start of the data."""
    data, max_feeds = DataLoader() if data is None else data, as_count(max_feeds, "max_feeds", least=1)
    check_data(data)
    with contextlib.ExitStack() as active:
        signature = shared_signature([active.enter_context(LocalCaller(runner)) for runner in runners])
        feeds: list[dict[str, Any]] = []
        size, is_all = 0, True
        for feed in iterate_feeds(data, *signature):
            size += sum(getattr(value, "nbytes", 0) for value in feed.values())
            if len(feeds) == max_feeds or (feeds and size > _MOST_BYTES):
                is_all = False
                break
            feeds.append(feed)
        firsts: dict[object, int] = {}
        for index, feed in enumerate(feeds):
            firsts.setdefault(frozenset((name, _sizes(name, value)) for name, value in feed.items()), index)
        yield Workload(feeds, is_all, list(firsts.values()))


def _sizes(name: str, value: Any) -> object:
    """The shape; and the values too if they may be sizes, since a runner prepares for those as for a shape."""
    if not hasattr(value, "shape"):
        interface = getattr(value, "__cuda_array_interface__", None)
        if interface or hasattr(value, "__dlpack__"):
            return interface and tuple(interface["shape"])
        value = as_array(name, value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "i" and value.ndim == 1 and value.size <= _LONGEST_SHAPE:
        return value.shape, tuple(value.tolist())
    return tuple(value.shape)
