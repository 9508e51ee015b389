"""Measure where the time of a call goes."""

from __future__ import annotations

import collections
import itertools
import statistics
from collections.abc import Iterable, Sequence

from trtkit.data import Data
from trtkit.errors import OptionError, blamed
from trtkit.feeds import Feed
from trtkit.garbage import collecting_only_new_objects
from trtkit.graph.report import Report
from trtkit.graph.trt_graph import TrtGraph
from trtkit.loaders.base import Source, is_lazy
from trtkit.measuring.findings import findings
from trtkit.measuring.profile_report import Profile
from trtkit.measuring.segment_time import SegmentTime, shares_of
from trtkit.measuring.turns import EachCall, by_calls, by_seconds, take_turns
from trtkit.measuring.workload import prepared
from trtkit.progress import progress
from trtkit.runners.base import Runner
from trtkit.runners.converted import CpuRunner, TrtRunner
from trtkit.runners.spans import Span
from trtkit.tensors import as_count

_SECONDS, _FEWEST_CALLS, _MOST_TRACES = 0.5, 5, 50
_EMULATED = "CpuRunner runs every segment on the CPU, so these times say nothing of a GPU's."


def profile(
    runner: Runner | Source[TrtGraph],
    data: Data | None = None,
    *,
    calls: int | None = None,
    warm_up: int = 3,
    max_feeds: int = 32,
) -> Profile:
    """Time each segment of a converted graph, its layers and its copies. Each figure is a median.

    Args:
        runner: A `TrtRunner` or `CpuRunner`, which is entered here. A `TrtGraph` or its loader means `TrtRunner`.
        data: As for `benchmark`. Give feeds of one shape, since the medians are over all of them.
        calls: How many plain calls, and how many traced ones. By default half a second of the former, and as many of
            the latter, from 5 to about 50.
        warm_up: Untimed calls for each shape of feed.
        max_feeds: As for `benchmark`.
    """
    if not isinstance(runner, Runner):
        if not (isinstance(runner, TrtGraph) or is_lazy(runner)):
            raise OptionError(f"profile takes one TrtRunner, CpuRunner or TrtGraph, not {type(runner).__name__}.")
        runner = TrtRunner(runner)
    warm_up, calls = as_count(warm_up, "warm_up", least=0), None if calls is None else as_count(calls, "calls", least=1)
    with prepared([runner], data, max_feeds) as workload, progress("Profiling"):
        feeds, plain = workload.feeds, EachCall(runner.infer)
        report, _ = runner.trace(feeds[0])  # a runner with no segments is refused before any wait
        workload.warm_up(runner, runner.name, warm_up)
        with blamed(runner.name):
            quota = by_calls(calls, 1) if calls else by_seconds(_SECONDS, 1, len(feeds), _FEWEST_CALLS)
            take_turns({runner.name: plain}, feeds, 1, quota)
            for index in workload.one_of_each_shape if warm_up else ():
                runner.trace(feeds[index])
            calls = calls or min(plain.calls, _MOST_TRACES + -_MOST_TRACES % len(feeds))
            with collecting_only_new_objects():
                segments = medians(report, (_spans(runner, feed, report) for feed in _round(feeds, calls)))
        found = findings(report, segments, runner.inputs, runner.outputs)
    notes = [_EMULATED] * isinstance(runner, CpuRunner) + workload.notes()
    return Profile(runner.name, float(statistics.median(plain.kept)), calls, segments, found, tuple(notes))


def medians(report: Report, traces: Iterable[Sequence[Span]]) -> tuple[SegmentTime, ...]:
    """What comes several times in a call is summed, and what a call lacks took no time in it."""
    times: dict[tuple[int, str, str], list[float]] = collections.defaultdict(list)
    calls = 0
    for spans in traces:
        sums: dict[tuple[int, str, str], float] = collections.defaultdict(float)
        for span in spans:
            sums[span.segment, span.kind, span.name if span.kind == "layer" else ""] += span.seconds
        for key, seconds in sums.items():
            times[key].append(seconds)
        calls += 1
    parts: dict[tuple[int, str], dict[str, float]] = collections.defaultdict(dict)
    for (index, kind, name), seen in times.items():
        parts[index, kind][name] = statistics.median(seen + [0.0] * (calls - len(seen)))
    segments = []
    for index, segment in enumerate(report.segments):
        copy_in, run, copy_out = (parts[index, kind].get("", 0.0) for kind in ("copy in", "run", "copy out"))
        layers = shares_of(run, parts[index, "layer"])
        segments.append(SegmentTime(index, segment.backend, len(segment.nodes), copy_in, run, copy_out, layers))
    return tuple(segments)


def _round(feeds: Sequence[Feed], calls: int) -> Iterable[Feed]:
    return itertools.islice(itertools.cycle(feeds), calls)


def _spans(runner: Runner, feed: Feed, expected: Report) -> list[Span]:
    report, spans = runner.trace(feed)
    if report is not expected and report.segments != expected.segments:
        raise OptionError("The feeds' shapes split the model into different segments. Profile one shape at a time.")
    return spans
