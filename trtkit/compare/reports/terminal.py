"""A comparison as plain text."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from trtkit.compare.findings import Details, Failure
from trtkit.compare.reports import wording
from trtkit.compare.reports.overview import Overview, detailed
from trtkit.display import clipped

if TYPE_CHECKING:
    from trtkit.compare.comparison import Comparison

_MOST_OUTPUTS = 20
_MOST_FAILURES = 10
_MOST_DETAILED = 3
_LONGEST_BAR = 40


def render(comparison: Comparison) -> str:
    overview = Overview.of(comparison, _MOST_OUTPUTS, _MOST_FAILURES)
    notes = [
        overview.outputs_left_out,
        *failure_lines(overview.failures),
        overview.failures_left_out,
        *(f"{name}: {median}" for name, median in wording.timings(comparison.timings)),
    ]
    table = [overview.table.draw()] if overview.outcomes else []
    return "\n".join([f"{overview.verdict}: {overview.subject}.", *table, *(f"  {note}" for note in notes if note)])


def failure_lines(failures: Sequence[Failure]) -> Iterator[str]:
    """One line for each, never wrapped, with the details of the first few indented below."""
    unfolded = detailed(failures, _MOST_DETAILED)
    for position, failure in enumerate(failures):
        yield clipped(str(failure), wording.LONGEST_LINE)
        if failure.details and position in unfolded:
            yield from (f"    {line}".rstrip() for line in _detail_lines(failure.details))


def _detail_lines(details: Details) -> Iterator[str]:
    yield wording.extent(details)
    for header, rows in wording.tables(details):
        yield from _aligned([header, *rows])
    if details.histogram:
        bars = wording.bars(details.histogram)
        counts = _aligned([("error", "count"), *((label, count) for label, count, _ in bars)])
        lengths = [0, *(math.ceil(length * _LONGEST_BAR) for *_, length in bars)]
        yield from (f"{line}  {'#' * length}" for line, length in zip(counts, lengths, strict=True))


def _aligned(rows: Sequence[tuple[str, ...]]) -> Iterator[str]:
    """Columns with no rules. Rich would take seconds over the thousands of these in a JUnit file."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        yield "  ".join([label.ljust(first), *map(str.rjust, cells, widths)])
