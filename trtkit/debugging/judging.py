"""Judge results as they come, so that a search can stop at the first feed that fails."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from trtkit.compare.comparator import Comparator
from trtkit.compare.detections.validator import Detections
from trtkit.compare.findings import Failure
from trtkit.compare.judge import Judge, Round, Setting
from trtkit.compare.results import RunResults
from trtkit.compare.tally import Tally
from trtkit.compare.top_k import TopK
from trtkit.compare.validators import Finiteness
from trtkit.cutoffs import Cutoffs
from trtkit.data import Data, iterate_feeds
from trtkit.feeds import FeedChecker
from trtkit.loaders.preparing import inputs_of
from trtkit.precision.names import coarsest
from trtkit.runners.base import Runner
from trtkit.tensors import Arrays


class Verdict:
    """That of a `Comparator`, feed by feed."""

    def __init__(self, comparator: Comparator, precision: str, cutoffs: Cutoffs | None = None) -> None:
        self._judge, self._precision = Judge(comparator.validators, comparator._layouts), precision
        self._tally, self._cutoffs = Tally(["reference", "candidate"], timed=False), cutoffs

    def add(self, expected: Arrays, actual: Arrays) -> bool:
        """Whether it has failed for good. Later feeds may show that a small output's error is only rounding."""
        setting = Setting("candidate", self._tally.iterations, self._precision, self._cutoffs)
        self._judge.judge(expected, actual, setting, found := Round())
        self._tally.add(found)
        self._tally.iterations += 1
        return len(found.failures) > len(found.doubts)

    @property
    def failures(self) -> Sequence[Failure]:
        return self._tally.comparison().failures


def first_failure(
    comparator: Comparator, runner: Runner, feeds: Iterable[Arrays], expected: RunResults
) -> Failure | None:
    with runner:
        verdict = Verdict(comparator, coarsest([runner.precision, expected.precision]), runner.cutoffs)
        any(verdict.add(reference, runner.infer(feed)) for feed, reference in zip(feeds, expected, strict=True))
    return next(iter(verdict.failures), None)


def in_words(failure: Failure) -> str:
    return f"{failure.output!r} fails {failure.validator} on feed {failure.iteration}: {failure.message}"


def for_inner_tensors(comparator: Comparator) -> Comparator:
    """The validators that suit any tensor, or the default ones if those compare nothing where the others did."""
    general = (dataclasses.replace(v, outputs=None) if v.outputs else v for v in comparator.validators)
    kept = [v for v in general if not isinstance(v, Detections | TopK) and not v._named_outputs()]
    if len(kept) < len(comparator.validators) and all(isinstance(v, Finiteness) for v in kept):
        return for_inner_tensors(Comparator())
    return Comparator(kept)


def spooled_feeds(source: Any, data: Data) -> RunResults:
    """In a file, since a search reads them many times."""
    inputs = inputs_of(source)
    return RunResults(map(FeedChecker(inputs), iterate_feeds(data, inputs)))
