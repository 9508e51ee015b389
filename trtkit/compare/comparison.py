"""The verdict of a comparison."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trtkit.errors import ComparisonError

_MOST_SHOWN = 10


@dataclass(frozen=True)
class Failure:
    """`output` and `iteration` are `None` for a failure that concerns no single one."""

    output: str | None
    validator: str
    iteration: int | None
    message: str
    runner: str

    def __str__(self) -> str:
        places = [
            self.runner,
            *([] if self.iteration is None else [f"feed {self.iteration}"]),
            *([] if self.output is None else [f"output {self.output!r}"]),
        ]
        return f"{', '.join(places)}: {self.validator}: {self.message}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """True only if every output was judged and passed.

    Attributes:
        runners: Their names, the reference first.
        iterations: How many feeds were compared.
        timings: By runner, the seconds that each feed took.
    """

    runners: Sequence[str]
    iterations: int
    failures: Sequence[Failure]
    timings: Mapping[str, Sequence[float]]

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
        if not self:
            raise ComparisonError(repr(self))
