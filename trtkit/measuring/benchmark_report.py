"""What a benchmark measured, as text, as a chart and as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trtkit.display import Table, counted, printable
from trtkit.errors import OptionError, suggestion
from trtkit.measuring.document import Document, figure, ms
from trtkit.tensors import Array

_FEWEST_FOR_P99 = 100


@dataclass(frozen=True)
class Timing:
    """One runner's figures. All times are in seconds.

    Attributes:
        median, p90, p99, mean, min, max: The latency of `infer`.
        throughput: Feeds a second through `infer_many`.
        calls: How many calls of `infer` were timed.
        latencies: Their times in order; beyond 100,000 calls, a random sample.
    """

    median: float
    p90: float
    p99: float
    mean: float
    min: float
    max: float
    throughput: float
    calls: int
    latencies: Array = field(repr=False, compare=False)


@dataclass(frozen=True, repr=False)
class Benchmark(Document):
    """Prints as a table and renders in Jupyter. `result[name]` is short for `result.timings[name]`.

    Attributes:
        timings: A `Timing` by runner's name, in the order given.
        feeds: How many feeds the calls went round.
        notes: What to know of those feeds.
    """

    timings: Mapping[str, Timing]
    feeds: int
    notes: tuple[str, ...] = ()

    __iter__ = None  # or Python would index it from 0

    def __getitem__(self, name: str) -> Timing:
        if name not in self.timings:
            raise OptionError(f"No runner is called {name!r}. {suggestion(name, self.timings)}")
        return self.timings[name]

    def __repr__(self) -> str:
        return "\n".join([self._title(), self._table().draw(), *map(printable, self._notes())])

    def _fields(self) -> dict[str, Any]:
        timings = {name: {k: v for k, v in vars(t).items() if k != "latencies"} for name, t in self.timings.items()}
        return {"feeds": self.feeds, "timings": timings, "notes": self.notes}

    def _html(self, whole_page: bool) -> str:
        from trtkit.drawing import Bar, Part, render

        longest = max(timing.p99 for timing in self.timings.values())
        bars = [
            Bar(
                name,
                [
                    Part("median", t.median / longest, f"median: {ms(t.median)} ms"),
                    Part("p90", (t.p90 - t.median) / longest, f"90th percentile: {ms(t.p90)} ms"),
                    Part("p99", (t.p99 - t.p90) / longest, f"99th percentile: {ms(t.p99)} ms"),
                ],
                [f"{ms(t.median)} ms"],
            )
            for name, t in self.timings.items()
        ]
        fields = {"title": self._title(), "notes": self._notes(), "bars": bars, "table": self._table()}
        return render("benchmark.html", fields, page="Benchmark" if whole_page else None)

    def _title(self) -> str:
        return f"Latency of infer and throughput of infer_many, on {counted(self.feeds, 'feed')}."

    def _notes(self) -> list[str]:
        few = [name for name, timing in self.timings.items() if timing.calls < _FEWEST_FOR_P99]
        rough = f"With under {_FEWEST_FOR_P99} calls, p99 is little more than the slowest call: {', '.join(few)}."
        return [*self.notes, *[rough] * bool(few)]

    def _table(self) -> Table:
        first = next(iter(self.timings.values()))
        header = ("runner", "median ms", "p90 ms", "p99 ms", "feeds/s", "calls", "speed-up")
        rows = [
            (
                name,
                *map(ms, (t.median, t.p90, t.p99)),
                figure(t.throughput),
                f"{t.calls:,}",
                f"{figure(first.median / t.median)}x",
            )
            for name, t in self.timings.items()
        ]
        columns = len(header) - (len(rows) == 1)
        return Table(header[:columns], [row[:columns] for row in rows])
