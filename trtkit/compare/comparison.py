"""The verdict of a comparison."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trtkit.compare.findings import Failure, OutputSummary, Picture
from trtkit.errors import ComparisonError

_MOST_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Comparison:
    """True only if every output was judged and passed.

    Attributes:
        runners: Their names, the reference first.
        iterations: How many feeds were compared.
        timings: By runner, the seconds that each feed took.
        outputs: A summary of each output of each candidate.
        pictures: For a detector, a few images with both sides' boxes, those that failed first.
    """

    runners: Sequence[str]
    iterations: int
    failures: Sequence[Failure]
    timings: Mapping[str, Sequence[float]]
    outputs: Sequence[OutputSummary] = field(default=(), compare=False)
    pictures: Sequence[Picture] = field(default=(), compare=False)

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        reference, *candidates = self.runners
        feeds = f"{self.iterations} feed{'' if self.iterations == 1 else 's'}"
        lines = [f"{'PASSED' if self else 'FAILED'}: {', '.join(candidates)} against {reference}, on {feeds}."]
        lines += [f"  {failure}" for failure in self.failures[:_MOST_SHOWN]]
        if (more := len(self.failures) - _MOST_SHOWN) > 0:
            lines.append(f"  and {more} more, in `failures`")
        lines += [f"  {name}: {statistics.median(times) * 1e3:.3g} ms a feed" for name, times in self.timings.items()]
        return "\n".join(lines)

    def raise_if_failed(self) -> None:
        """Raise `ComparisonError`, which is also an `AssertionError`."""
        __tracebackhide__ = True  # pytest then points at the caller
        if not self:
            raise ComparisonError(repr(self))
