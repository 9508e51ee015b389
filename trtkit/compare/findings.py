"""What a comparison records of its outputs, its failures and its pictures."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trtkit.tensors import Array, Shape

MOST_PICTURES = 8
MOST_BOXES = 100  # of one side in a picture
_MOST_DECADES = 12
_LEAST_DECADE, _MOST_DECADE = -324, 308  # of a float64


@dataclass(frozen=True)
class Histogram:
    """Absolute errors by power of ten. `counts[i]` lie below `10 ** (lowest + i + 1)`, and above the bin before."""

    exact: int
    lowest: int
    counts: tuple[int, ...]
    not_finite: int

    @classmethod
    def of(cls, errors: Iterable[Array]) -> Histogram:
        """From the errors, a part at a time."""
        counts, exact, total = np.zeros(_MOST_DECADE - _LEAST_DECADE + 1, int), 0, 0
        for part in errors:
            zeros, finite = int(np.count_nonzero(part == 0)), part < np.inf
            exact, total, left = exact + zeros, total + part.size, int(np.count_nonzero(finite)) - zeros
            top = math.floor(math.log10(part.max() if finite.all() else part[finite].max())) if left else 0
            # A few comparisons take a fifth of the time of a logarithm and a count.
            for decade in range(top, top - _MOST_DECADES, -1):
                if left:
                    below = max(int(np.count_nonzero(part < 10.0**decade)) - zeros, 0)
                    below *= decade > top - _MOST_DECADES + 1
                    counts[decade - _LEAST_DECADE] += left - below
                    left = below
        not_finite = total - exact - int(counts.sum())
        if not len(used := np.flatnonzero(counts)):
            return cls(exact, 0, (), not_finite)
        first = int(max(used[0], used[-1] - _MOST_DECADES + 1))
        counts[first] += counts[:first].sum()
        return cls(exact, first + _LEAST_DECADE, tuple(counts[first : used[-1] + 1].tolist()), not_finite)

    def bins(self) -> list[tuple[str, int]]:
        """A label and a count for each, from the smallest error to the largest."""
        below = [(f"<1e{self.lowest + index + 1}", count) for index, count in enumerate(self.counts)]
        return [("0", self.exact), *below, *[("NaN/Inf", self.not_finite)] * bool(self.not_finite)]


@dataclass(frozen=True)
class Statistics:
    """Of one side's finite values, or of their magnitudes if they are complex. NaN if there are none."""

    min: float
    max: float
    mean: float
    std: float
    not_finite: int


@dataclass(frozen=True)
class Element:
    """One place in an output. The values are Python's own; booleans and strings have no `error`."""

    index: tuple[int, ...]
    reference: object
    candidate: object
    error: float | None
    allowed: float


@dataclass(frozen=True)
class Details:
    """Where and by how much an output is wrong. Booleans and strings have no statistics or histogram.

    Attributes:
        wrong, size: How many elements are out of tolerance, and of how many.
        worst: Those furthest out, the worst first.
        passing_atol, passing_rtol: Either alone would pass. `None` if no finite one would.
    """

    wrong: int
    size: int
    worst: tuple[Element, ...]
    reference: Statistics | None = None
    candidate: Statistics | None = None
    histogram: Histogram | None = None
    passing_atol: float | None = None
    passing_rtol: float | None = None

    @property
    def share(self) -> float:
        return self.wrong / self.size


class Finding(NamedTuple):
    """What a validator holds against an output."""

    message: str
    details: Details | None = None
    rounding_from: float | None = None  # it is void if the output's magnitude on other feeds is at least this


@dataclass(frozen=True)
class Failure:
    """One thing that a comparison found wrong.

    Attributes:
        output, iteration: The output's name and the feed's index; `None` if it concerns no single one.
        validator: The name of the check that failed, such as `"Tolerance"`, or `"Crash"` for an isolated runner.
        message: What is wrong, in one line.
        runner: The name of the runner that it concerns.
        details: The worst elements, statistics and a histogram, for the first ten of an output.
    """

    output: str | None
    validator: str
    iteration: int | None
    message: str
    runner: str
    details: Details | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        places = [
            self.runner,
            *([] if self.iteration is None else [f"feed {self.iteration}"]),
            *([] if self.output is None else [f"output {self.output!r}"]),
        ]
        return f"{', '.join(places)}: {self.validator}: {self.message}"


class OutputSummary(NamedTuple):
    """One output of one candidate, on the feed where it lay furthest from the reference.

    Attributes:
        dtype, shape: The reference's, or the candidate's if only it has the output.
        precision: The one that the default tolerance followed.
        largest_error: `None` unless it holds floats that were compared by position. It may be NaN or infinite.
        errors: The absolute error of every element, or of an even sample of a few thousand.
    """

    runner: str
    output: str
    iteration: int
    dtype: np.dtype[np.generic]
    shape: Shape
    precision: str
    largest_error: float | None = None
    errors: Array | None = None

    @property
    def histogram(self) -> Histogram | None:
        return None if self.errors is None else Histogram.of([self.errors])


@dataclass(frozen=True)
class Box:
    """A detection. Its sides are shares of the picture's width and height, and may lie outside 0 to 1."""

    left: float
    top: float
    right: float
    bottom: float
    label: str | None
    score: float | None


@dataclass(frozen=True, eq=False)
class Picture:
    """Both sides' detections on one image of a feed, the best first.

    Attributes:
        pixels: A small copy of the image as uint8 `[height, width, 3]`, or `None` if no feed showed it.
    """

    runner: str
    iteration: int
    image: int
    failed: bool
    pixels: Array | None
    reference: tuple[Box, ...]
    candidate: tuple[Box, ...]
