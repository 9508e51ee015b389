"""Find the fewest nodes to raise to a higher precision."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtkit.compare.comparator import Comparator
from trtkit.compare.findings import Failure
from trtkit.compare.results import RunResults
from trtkit.debugging.converting import Variant
from trtkit.debugging.judging import first_failure, in_words, spooled_feeds
from trtkit.debugging.search import needed, pruned
from trtkit.debugging.trials import Rehearsal
from trtkit.display import counted
from trtkit.errors import ConversionError, RunError
from trtkit.graph.trt_graph import TrtGraph
from trtkit.measuring.benchmarking import benchmark
from trtkit.precision.names import QUANTISED
from trtkit.progress import progress
from trtkit.runners.base import Runner
from trtkit.runners.choice import MakeRunner, source_runner
from trtkit.runners.converted import CpuRunner, TrtRunner, has_gpu
from trtkit.tensors import Arrays

Raised = dict[str, str]  # a precision, by source node
_SECONDS = 0.2  # for which a result is timed
_log = logging.getLogger("trtkit")


class _Search:
    """`attempt` runs a trial, and no trial is run twice."""

    def __init__(
        self, attempt: Callable[[Raised], Failure | None], raisable: Mapping[str, Sequence[str]], where: str
    ) -> None:
        self._attempt, self._raisable, self._where = attempt, raisable, where
        self.trials: dict[frozenset[tuple[str, str]], Failure | None] = {}

    def failure(self, steps: Sequence[tuple[str, str]]) -> Failure | None:
        """Each step raises a node to a precision, and the higher of two counts."""
        raised = _as_raised(steps)
        if (key := frozenset(raised.items())) not in self.trials:
            self.trials[key] = self._attempt(raised)
        return self.trials[key]

    def run(self, start: Sequence[tuple[str, str]] = ()) -> list[tuple[str, str]]:
        def passes(steps: Sequence[tuple[str, str]]) -> bool:
            return self.failure(steps) is None

        if passes(start):
            return list(start)
        # Those to FP32 come last, so that they are taken only if all to FP16 are not enough.
        steps = [(name, level) for level in ("FP16", "FP32") for name in self._raisable[level]]
        if failure := self.failure(steps):
            raise ConversionError(
                f"No precision passes on {self._where}: even with every node in FP32, {in_words(failure)}. "
                "Loosen the validators, or look for a fault of another kind with compare_layers."
            )
        return pruned([*start, *needed(steps, lambda more: passes([*start, *more]))], passes)

    def reasons(self, steps: Sequence[tuple[str, str]]) -> dict[str, tuple[str, str]]:
        found = {}
        for name, level in _as_raised(steps).items():
            failure = self.failure([step for step in steps if step != (name, level)])
            assert failure is not None
            found[name] = level, f"below {level}, {failure.output!r} fails {failure.validator} on {self._where}"
        return found


def tune(
    source: Any, options: Mapping[str, Any], comparator: Comparator, runner: MakeRunner | None
) -> tuple[TrtGraph, int]:
    """The graph, and how many trials it took. `options` are those of `CreateTrtGraph`."""
    feeds = spooled_feeds(source, options["data"])
    expected = RunResults.record(source_runner(source), feeds)
    conversion = Variant(**{**options, "model": source, "data": feeds})
    rehearsal = Rehearsal(conversion, source)
    device = runner or (TrtRunner if has_gpu() else None)
    confirming = device or CpuRunner

    with progress("Tuning") as advance:

        def judged(candidate: Runner) -> Failure | None:
            advance()
            return first_failure(comparator, candidate, feeds, expected)

        def emulate(raised: Raised) -> Failure | None:
            try:
                return judged(CpuRunner(rehearsal.graph(raised)))
            except RunError as error:  # an overflow can spoil an index or a length
                return Failure("the model", "to run", 0, str(error), "candidate")

        def build(raised: Raised) -> Failure | None:
            marks = {name: (level, "on trial") for name, level in raised.items()}
            return judged(confirming(dataclasses.replace(conversion, raised=marks, cache=False)()))

        searches = [_Search(emulate, rehearsal.raisable, "the CPU")]
        steps = searches[0].run()
        graph = dataclasses.replace(conversion, raised=searches[0].reasons(steps))()
        name = (candidate := confirming(graph)).name
        if failure := judged(candidate):
            searches.append(again := _Search(build, rehearsal.raisable, name))
            again.trials[frozenset(_as_raised(steps).items())] = failure
            graph = dataclasses.replace(conversion, raised=again.reasons(again.run(steps)))()

    trials = [len(search.trials) for search in searches]
    advice = [f"Tuned on {counted(len(feeds), 'feed')} in {counted(trials[0], 'trial')} on the CPU."]
    if len(trials) > 1:
        advice.append(f"That result failed on {name}, so the search went on there for {counted(trials[1], 'trial')}.")
    if device is not None:
        seconds = _latency(device(graph), feeds[0])
        advice.append(f"It passes on {name}, where a call takes {seconds * 1e3:.3g} ms.")
        if conversion.precision in QUANTISED:
            fp16 = dataclasses.replace(conversion, precision="FP16", measure=True, scales=None, save_scales=None)
            advice.append(_beside_fp16(conversion.precision, seconds, _latency(device(fp16()), feeds[0])))
    if device is None or isinstance(candidate, CpuRunner):
        advice.append("It was not confirmed on a GPU. Compare it with TrtRunner before you rely on it.")
    report = dataclasses.replace(graph.report, advice=(*graph.report.advice, *advice))
    return TrtGraph(*graph.saved._replace(program=dataclasses.replace(graph.program, report=report))), sum(trials)


def _as_raised(steps: Sequence[tuple[str, str]]) -> Raised:
    return dict(sorted(steps, key=lambda step: step[1] == "FP32"))


def _beside_fp16(precision: str, seconds: float, in_fp16: float) -> str:
    times = f"{seconds * 1e3:.3g} ms against {in_fp16 * 1e3:.3g} ms"
    if seconds <= in_fp16:
        return f"{precision} is faster than FP16 here: {times}."
    _log.warning("%s", line := f"{precision} is slower than FP16 here: {times}. Use precision='FP16'.")
    return line


def _latency(runner: Runner, feed: Arrays) -> float:
    return benchmark(runner, [feed], seconds=_SECONDS).timings[runner.name].median
