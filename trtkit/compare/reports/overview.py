"""The verdict on each output, and what a report of bounded size shows first."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from trtkit.compare.findings import Failure, OutputSummary
from trtkit.compare.reports.wording import dtype_name, number
from trtkit.display import Table, clipped, counted

if TYPE_CHECKING:
    from trtkit.compare.comparison import Comparison

Verdict = Literal["failed", "incomplete", "passed"]
INCOMPLETE = "An incomplete output has no failure of its own, but its run failed before all was judged."
_WORST_FIRST: tuple[Verdict, ...] = ("failed", "incomplete", "passed")


class Outcome(NamedTuple):
    """One output of one candidate. It is incomplete if nothing is held against it, but its run failed."""

    runner: str
    output: str
    verdict: Verdict
    failures: Sequence[Failure]
    summary: OutputSummary | None

    @property
    def sampled(self) -> bool:
        """Whether the summary's histogram counts only some of the elements."""
        summary = self.summary
        return summary is not None and summary.errors is not None and summary.errors.size < math.prod(summary.shape)


class Overview(NamedTuple):
    """What people are shown. The two notes are empty if nothing was left out."""

    verdict: str
    subject: str
    tally: str
    outcomes: list[Outcome]
    table: Table
    outputs_left_out: str
    failures: list[Failure]
    failures_left_out: str

    @classmethod
    def of(cls, comparison: Comparison, most_outputs: int, most_failures: int) -> Overview:
        reference, *candidates = map(clipped, comparison.runners)
        ranked = sorted(outcomes(comparison), key=_urgency)
        shown, hidden = ranked[:most_outputs], ranked[most_outputs:]
        failures, failures_left_out = foremost(comparison.failures, most_failures)
        return cls(
            verdict="PASSED" if comparison else "FAILED",
            subject=f"{', '.join(candidates)} against {reference}, on {counted(comparison.iterations, 'feed')}",
            tally=f"{counted(len(ranked), 'output')}: {_tally(ranked)}" if ranked else "No output was judged",
            outcomes=shown,
            table=_table(shown, name_runners=len(candidates) > 1),
            outputs_left_out=f"and {counted(len(hidden), 'more output')}: {_tally(hidden)}" if hidden else "",
            failures=failures,
            failures_left_out=failures_left_out,
        )


def outcomes(comparison: Comparison) -> list[Outcome]:
    """One for each output that has a summary or a failure."""
    summaries = {(summary.runner, summary.output): summary for summary in comparison.outputs}
    held: dict[tuple[str, str], list[Failure]] = {key: [] for key in summaries}
    broken: set[str] = set()
    for failure in comparison.failures:
        if failure.output is None:
            broken.add(failure.runner)
        else:
            held.setdefault((failure.runner, failure.output), []).append(failure)
    if not broken.issubset(comparison.runners[1:]):  # without the reference, no candidate was judged in full
        broken.update(comparison.runners)
    return [
        Outcome(*key, "failed" if found else "incomplete" if key[0] in broken else "passed", found, summaries.get(key))
        for key, found in held.items()
    ]


def foremost(failures: Sequence[Failure], most: int) -> tuple[list[Failure], str]:
    """The failures to show, and a note of the rest. Repeats come last, so that they hide no crash or other output."""
    seen: Counter[tuple[str, str | None, str]] = Counter()

    def rank(failure: Failure) -> tuple[int, bool]:
        seen[kind := (failure.runner, failure.output, failure.validator)] += 1
        return seen[kind], failure.output is not None

    more = len(failures) - most
    return sorted(failures, key=rank)[:most], f"and {more} more, in `failures`" if more > 0 else ""


def detailed(failures: Sequence[Failure], most: int) -> list[int]:
    """The positions of those whose details are shown unasked: one of each output, as the rest tend to repeat it."""
    firsts: dict[tuple[str, str | None], int] = {}
    for position, failure in enumerate(failures):
        if failure.details:
            firsts.setdefault((failure.runner, failure.output), position)
    return list(firsts.values())[:most]


def _urgency(outcome: Outcome) -> tuple[int, float]:
    error = (outcome.summary and outcome.summary.largest_error) or 0
    return _WORST_FIRST.index(outcome.verdict), -math.inf if math.isnan(error) else -error


def _tally(some: Sequence[Outcome]) -> str:
    counts = Counter(outcome.verdict for outcome in some)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in _WORST_FIRST if counts[verdict])


def _table(some: Sequence[Outcome], name_runners: bool) -> Table:
    def cells(summary: OutputSummary | None) -> tuple[str, ...]:
        if summary is None:
            return "-", "-", "-"
        return f"{dtype_name(summary.dtype)} {list(summary.shape)}", number(summary.largest_error), summary.precision

    return Table(
        ("verdict", *["candidate"] * name_runners, "output", "dtype and shape", "largest error", "precision"),
        [(o.verdict, *[clipped(o.runner)] * name_runners, clipped(o.output), *cells(o.summary)) for o in some],
    )
