"""Measure the latency and throughput of runners side by side."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from trtkit.data import Data
from trtkit.display import numbered
from trtkit.errors import OptionError, blamed
from trtkit.measuring.benchmark_report import Benchmark, Timing
from trtkit.measuring.turns import Clock, EachCall, Stream, by_calls, by_seconds, take_turns
from trtkit.measuring.workload import Workload, prepared
from trtkit.progress import progress
from trtkit.runners.base import Runner
from trtkit.tensors import as_count, check_number

_SECONDS = 2.0
# For each of the two measurements: the fewest rounds, and the fewest calls in a turn. A stream needs some to overlap.
_LATENCY, _THROUGHPUT = (10, 1), (3, 4)
_LONGEST_TURN = 0.5  # seconds
_QUICK_CALL = 0.02  # seconds; a slower call does not feel that another runner went before it


def benchmark(
    runners: Sequence[Runner] | Runner,
    data: Data | None = None,
    *,
    seconds: float | None = None,
    calls: int | None = None,
    warm_up: int = 3,
    max_feeds: int = 32,
) -> Benchmark:
    """Time `infer` and `infer_many` of each runner, from feed to result. The runners take turns.

    Args:
        runners: They are entered here. Each is set against the first.
        data: As for `Comparator.run`; by default `DataLoader()`. Feeds reach the runners as they are.
        seconds: About how long each runner is timed; 2 by default. A slow one takes longer, since it makes at least
            10 single calls and 12 in streams, and ends on the last feed.
        calls: In place of `seconds`, exactly how many timed calls each runner makes singly, and again in streams.
        warm_up: Untimed calls of each runner for each shape of feed.
        max_feeds: How many feeds, from the start of `data`, are held in memory and gone round; at most 1 GiB.
    """
    named, warm_up = _by_name(runners), as_count(warm_up, "warm_up", least=0)
    check_number(seconds, "seconds", least=1e-3, most=1e6)
    if calls is not None:
        calls = as_count(calls, "calls", least=1)
        if seconds is not None:
            raise OptionError("seconds and calls each say how long to measure. Keep one of them.")
    singly = {name: EachCall(runner.infer) for name, runner in named.items()}
    streams = {name: Stream(runner.infer_many) for name, runner in named.items()}
    with prepared(list(named.values()), data, max_feeds) as workload, progress("Benchmarking"):
        for name, runner in named.items():
            workload.warm_up(runner, name, warm_up)
        each = (seconds or _SECONDS) / 2
        _measure(named, singly, workload, each, calls, *_LATENCY, lead_in=warm_up > 0)
        _measure(named, streams, workload, each, calls, *_THROUGHPUT, lead_in=False)
    timings = {name: _timing(singly[name], streams[name]) for name in named}
    return Benchmark(timings, len(workload.feeds), tuple(workload.notes()))


def _by_name(runners: Sequence[Runner] | Runner) -> dict[str, Runner]:
    runners = list(runners) if isinstance(runners, Iterable) else [runners]
    if not runners or not all(isinstance(runner, Runner) for runner in runners):
        raise OptionError(f"benchmark needs a list of runners, such as [TrtRunner(trt_graph)], not {runners!r:.200}.")
    names = numbered([runner.name for runner in runners])
    return dict(zip(names, runners, strict=True))


def _measure(
    runners: Mapping[str, Runner],
    clocks: Mapping[str, Clock],
    workload: Workload,
    seconds: float,
    calls: int | None,
    rounds: int,
    step: int,
    lead_in: bool,
) -> None:
    feeds = workload.feeds
    if calls is None:
        fewest, rounds = rounds * step, max(rounds, math.ceil(seconds / _LONGEST_TURN))
        quota = by_seconds(seconds, rounds, len(feeds), fewest, step)
    else:
        rounds = max(1, min(rounds, calls // step))
        quota = by_calls(calls, rounds)

    with contextlib.ExitStack() as turn:

        def begin_turn(name: str) -> None:
            turn.close()
            turn.enter_context(blamed(name))
            clock = clocks[name]
            # The runner before has emptied the caches, which would show in the 99th percentile.
            if lead_in and len(runners) > 1 and clock.seconds < _QUICK_CALL * clock.calls:
                runners[name].infer(feeds[(clock.calls - 1) % len(feeds)])

        take_turns(clocks, feeds, rounds, quota, begin_turn)


def _timing(singly: EachCall, stream: Stream) -> Timing:
    median, p90, p99 = np.percentile(singly.kept, [50, 90, 99]).tolist()
    mean, throughput = singly.seconds / singly.calls, stream.calls / stream.seconds
    return Timing(median, p90, p99, mean, singly.fastest, singly.slowest, throughput, singly.calls, singly.kept)
