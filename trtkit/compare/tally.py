"""Sum up the feeds of a comparison, in memory that does not grow with their arrays."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections import Counter
from collections.abc import Sequence

from trtkit.compare.comparison import Comparison
from trtkit.compare.findings import MOST_PICTURES, Failure, OutputSummary, Picture
from trtkit.compare.judge import Round

_MOST_DETAILED = 10  # failures of one output
_MOST_MAGNITUDES = 101  # feeds that tell a small output's usual magnitude


class Tally:
    """Takes rounds in the order of their feeds. What a runner did after it was stopped does not count."""

    def __init__(self, runners: Sequence[str], *, timed: bool) -> None:
        self.iterations = 0
        self._runners = runners
        self._failures: list[tuple[Failure, float]] = []
        self._magnitudes: dict[tuple[str, str | None], list[float]] = {}
        self._detailed: Counter[tuple[str, str | None]] = Counter()
        self._timings: dict[str, list[float]] = {name: [] for name in runners if timed}
        self._outputs: dict[tuple[str, str], OutputSummary] = {}
        self._pictures: list[Picture] = []
        self._stopped: set[str] = set()

    @property
    def can_go_on(self) -> bool:
        reference, *candidates = self._runners
        return reference not in self._stopped and not self._stopped.issuperset(candidates)

    def add(self, found: Round) -> None:
        stopped = self._stopped
        for output, magnitude in found.magnitudes.items():
            if len(seen := self._magnitudes.setdefault(output, [])) < _MOST_MAGNITUDES and magnitude < math.inf:
                seen.append(magnitude)
        for place, failure in enumerate(found.failures):
            rounding_from = found.doubts.get(place, math.inf)
            settled = len(self._magnitudes.get((failure.runner, failure.output), ())) == _MOST_MAGNITUDES
            if failure.runner not in stopped and not (settled and self._is_rounding(failure, rounding_from)):
                self._detailed[key := (failure.runner, failure.output)] += failure.details is not None
                too_many = self._detailed[key] > _MOST_DETAILED
                self._failures.append(
                    (dataclasses.replace(failure, details=None) if too_many else failure, rounding_from)
                )
        for runner in found.seconds.keys() - stopped:
            self._timings[runner].append(found.seconds[runner])
        for summary in found.outputs:
            kept = self._outputs.get(summary[:2])
            if summary.runner not in stopped and (kept is None or _distance(summary) > _distance(kept)):
                self._outputs[summary[:2]] = summary
        self._pictures += [picture for picture in found.pictures if picture.runner not in stopped]
        self._pictures = sorted(self._pictures, key=lambda picture: not picture.failed)[:MOST_PICTURES]
        stopped.update(found.stopped)

    def comparison(self) -> Comparison:
        outputs = list(self._outputs.values())
        failures = [failure for failure, doubt in self._failures if not self._is_rounding(failure, doubt)]
        return Comparison(self._runners, self.iterations, failures, self._timings, outputs, self._pictures)

    def _is_rounding(self, failure: Failure, rounding_from: float) -> bool:
        seen = self._magnitudes.get((failure.runner, failure.output))
        return seen is not None and len(seen) > 0 and statistics.median_low(seen) >= rounding_from


def _distance(summary: OutputSummary) -> float:
    error = summary.largest_error
    return -1 if error is None else math.inf if math.isnan(error) else error
