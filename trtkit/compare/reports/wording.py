"""Numbers, names and a failure's details, as every report for people words them."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np

from trtkit.compare.findings import Details, Element, Histogram, Statistics
from trtkit.display import Table, clipped, counted

LONGEST_LINE = 2000
_LONGEST_VALUE = 60
_MOST_ELEMENTS = 10


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def dtype_name(dtype: np.dtype[np.generic]) -> str:
    """NumPy's own name for text holds its width in bits."""
    return "string" if dtype.kind in "OSTU" else dtype.name


def share(part: int, whole: int) -> str:
    """Never rounded to none or to all."""
    percent = 100 * part / max(whole, 1)
    return "<0.1%" if 0 < percent < 0.1 else ">99.9%" if 99.9 < percent < 100 else f"{percent:.3g}%"


def extent(details: Details) -> str:
    """How much is wrong, and what would pass."""
    offers = {"atol": details.passing_atol, "rtol": details.passing_rtol}
    passing = " or ".join(f"{name}={value:g}" for name, value in offers.items() if value is not None)
    wrong = f"Out of tolerance: {details.wrong:,} of {details.size:,} ({share(details.wrong, details.size)})."
    return f"{wrong} {passing or 'No tolerance'} would pass."


def tables(details: Details) -> list[Table]:
    """The worst elements and both sides' statistics."""
    elements = [_element(element) for element in details.worst[:_MOST_ELEMENTS]]
    both = {"reference": details.reference, "candidate": details.candidate}
    sides = [(side, *_statistics(values)) for side, values in both.items() if values]
    found = [
        Table(("worst at", "reference", "candidate", "error", "allowed"), elements),
        Table(("values", "min", "max", "mean", "std", "NaN/Inf"), sides),
    ]
    return [table for table in found if table.rows]


def bars(histogram: Histogram) -> list[tuple[str, str, float]]:
    """A label, a count and a length up to 1 for each bin, from the first that holds anything."""
    bins = list(itertools.dropwhile(lambda entry: not entry[1], histogram.bins()))
    most = max((count for _, count in bins), default=1)
    return [(label, f"{count:,}", count / most) for label, count in bins]


def timings(seconds: Mapping[str, Sequence[float]]) -> list[tuple[str, str]]:
    """Each runner's name and its median, if it ran at all."""
    medians = {name: float(f"{statistics.median(times) * 1e3:.3g}") for name, times in seconds.items() if len(times)}
    return [
        (clipped(name), f"{ms:g} ms a feed (median of {counted(len(seconds[name]), 'feed')})")
        for name, ms in medians.items()
    ]


def _statistics(values: Statistics) -> tuple[str, ...]:
    return (*(f"{value:.5g}" for value in (values.min, values.max, values.mean, values.std)), f"{values.not_finite:,}")


def _element(element: Element) -> tuple[str, ...]:
    for digits in (6, 9, 17):  # the fewest that tell the two apart
        reference, candidate = _value(element.reference, digits), _value(element.candidate, digits)
        if reference != candidate:
            break
    allowed = None if element.error is None else element.allowed
    return str(list(element.index)), reference, candidate, number(element.error), number(allowed)


def _value(value: object, digits: int) -> str:
    if isinstance(value, float | complex):
        return f"{value:.{digits}g}"
    if isinstance(value, str | bytes) and len(value) > _LONGEST_VALUE:
        return f"{value[:_LONGEST_VALUE]!r}... ({len(value):,} long)"
    # `repr` refuses an int of thousands of digits.
    return clipped(str(Decimal(value)) if type(value) is int else repr(value))
