"""Run several runners on the same feeds and judge their outputs."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any

from trtkit.compare.calls import Caller, LocalCaller, shared_signature
from trtkit.compare.comparison import Comparison
from trtkit.compare.detections.validator import Detections
from trtkit.compare.findings import Failure
from trtkit.compare.judge import Judge, Round, Setting
from trtkit.compare.layouts import Layouts
from trtkit.compare.results import RunResults
from trtkit.compare.tally import Tally
from trtkit.compare.tolerance import Tolerance
from trtkit.compare.trial import Trial
from trtkit.compare.validators import Check, NoInf, NoNaN, Validator
from trtkit.cutoffs import Cutoffs
from trtkit.data import Data, DataLoader, check_data, count_feeds, iterate_feeds
from trtkit.display import numbered
from trtkit.errors import OptionError
from trtkit.feeds import as_arrays
from trtkit.precision.names import as_precision, coarsest
from trtkit.progress import progress
from trtkit.runners.base import Runner
from trtkit.tensors import Array, Arrays, as_count, check_number

if TYPE_CHECKING:
    from concurrent.futures import Executor

Results = Mapping[str, Any] | Iterable[Mapping[str, Any]]
AnyValidator = Validator | Callable[[Array, Array], Any]

_START_TIMEOUT = 1800  # starting may include a conversion


class Comparator:
    """Checks candidates against a reference.

    Args:
        validators: By default `NoNaN`, `NoInf`, `Tolerance` and `Detections`. A function counts as a `Check`.
        permute: By output, the axes by which to transpose the candidates' array first.
        reshape: The outputs for which the candidates' array is then given the reference's shape.
    """

    def __init__(
        self,
        validators: Sequence[AnyValidator] | AnyValidator | None = None,
        *,
        permute: Mapping[str, Sequence[int]] | None = None,
        reshape: Sequence[str] | None = None,
    ) -> None:
        if validators is None:
            validators = [NoNaN(), NoInf(), Tolerance(), Detections()]
        given = validators if isinstance(validators, Iterable) else [validators]
        self.validators = tuple(each if isinstance(each, Validator) else Check(each) for each in given)
        if not self.validators:
            raise OptionError(
                "validators is empty, so nothing would be judged. Give a list such as [NoNaN(), Tolerance()]."
            )
        self._layouts = Layouts(permute, reshape)

    def run(
        self,
        runners: Sequence[Runner],
        data: Data | None = None,
        warm_up: int = 0,
        isolate: bool = False,
        timeout: float | None = None,
        executor: Executor | None = None,
        *,
        start_timeout: float | None = None,
    ) -> Comparison:
        """Activate the runners, and compare each with the first, one feed at a time.

        Args:
            runners: Two or more, of which the first is the reference.
            data: An iterable of feeds, a `tf.data.Dataset`, a `DataLoader` or a path; by default `DataLoader()`.
            warm_up: Untimed calls of each runner on its first feed.
            isolate: Run each runner in its own process. A crash or an error there becomes a failure.
            timeout: The most seconds for one call. It implies `isolate`, since only a process can be stopped.
            executor: Spreads the feeds over its workers, each of which activates the runners once.
            start_timeout: The most seconds for a runner to start; half an hour if only `timeout` is given.
        """
        callers = _callers(runners, isolate, timeout, start_timeout)
        trial = Trial(callers, Judge(self.validators, self._layouts), as_count(warm_up, "warm_up", least=0))
        data = DataLoader() if data is None else data
        check_data(data)
        tally, source = Tally(list(callers), timed=True), trial if executor is None else _spread(trial, executor)
        with contextlib.closing(source):
            started, facts = source.start()
            tally.add(started)
            signature = shared_signature(facts)
            rounds = source.rounds(iterate_feeds(data, *signature))
            with progress("Comparing", count_feeds(data, *signature)) as advance:
                while tally.can_go_on and (found := next(rounds, None)):
                    tally.add(found)
                    tally.iterations += 1
                    advance()
        return tally.comparison()

    def compare(
        self, reference: Results, candidate: Results, *, precision: str | None = None, cutoffs: Cutoffs | None = None
    ) -> Comparison:
        """Judge results that you already have: each a dict of arrays, a list of such dicts, or `RunResults`.

        Args:
            precision: The coarsest that made them, which sets the default tolerance; that of `RunResults`, or FP32.
            cutoffs: A detector's, for `Detections`, such as a runner's `cutoffs`; by default those of `RunResults`.
        """
        recorded = [side for side in (reference, candidate) if isinstance(side, RunResults)]
        precision = as_precision(
            coarsest(["FP32", *(s.precision for s in recorded)]) if precision is None else precision
        )
        if not isinstance(cutoffs, Cutoffs | None):
            raise OptionError(f"cutoffs must be a Cutoffs, such as an active runner's, not {cutoffs!r}.")
        cutoffs = cutoffs or next((side.cutoffs for side in recorded if side.cutoffs), None)
        judge, tally = Judge(self.validators, self._layouts), Tally(["reference", "candidate"], timed=False)
        pairs = itertools.zip_longest(_each(reference, "reference"), _each(candidate, "candidate"))
        count = len(reference) if isinstance(reference, Sized) and _is_several(reference) else None
        with progress("Comparing", count) as advance:
            for iteration, (expected, actual) in enumerate(pairs):
                found = Round()
                if expected is None or actual is None:
                    message = f"the {'reference' if expected is None else 'candidate'} has no result for this feed"
                    found.failures.append(Failure(None, "Iterations", iteration, message, "candidate"))
                else:
                    judge.judge(expected, actual, Setting("candidate", iteration, precision, cutoffs), found)
                    if found.failures and len(recorded) == 2 and recorded[0].saw_another_feed(recorded[1], iteration):
                        cause = "the two sides were recorded on different feeds. Give both the same data"
                        found.failures = [dataclasses.replace(failure, message=cause) for failure in found.failures]
                tally.add(found)
                tally.iterations += 1
                advance()
        if not tally.iterations:
            raise OptionError("Both sides are empty, so there is nothing to compare. Give at least one result.")
        return tally.comparison()


Validators = Sequence[AnyValidator] | AnyValidator | Comparator | None


def as_comparator(validators: Validators) -> Comparator:
    return validators if isinstance(validators, Comparator) else Comparator(validators)


def _callers(
    runners: Sequence[Runner], isolate: bool, timeout: float | None, start_timeout: float | None
) -> dict[str, Caller]:
    runners = list(runners) if isinstance(runners, Iterable) else [runners]
    if len(runners) < 2 or not all(isinstance(runner, Runner) for runner in runners):
        raise OptionError(f"A comparison needs a list of two or more runners, the reference first, not {runners}.")
    names = numbered([runner.name for runner in runners])
    check_number(timeout, "timeout", least=1e-3, most=1e6)
    check_number(start_timeout, "start_timeout", least=1e-3, most=1e6)
    if not (isolate or timeout or start_timeout):
        return dict(zip(names, map(LocalCaller, runners), strict=True))
    from trtkit.compare.isolation import IsolatedCaller

    limits = timeout, start_timeout or (timeout and _START_TIMEOUT)
    return {name: IsolatedCaller(runner, *limits) for name, runner in zip(names, runners, strict=True)}


def _spread(trial: Trial, executor: Executor) -> Any:
    from concurrent.futures import Executor

    from trtkit.compare.spreading import Spread

    if not isinstance(executor, Executor):
        raise OptionError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. "
            "For a Dask client, pass client.get_executor()."
        )
    return Spread(trial, executor)


def _is_several(results: object) -> bool:
    return isinstance(results, Iterable) and not isinstance(results, Mapping | str) and not hasattr(results, "dtype")


def _each(results: Any, side: str) -> Iterator[Arrays]:
    several = _is_several(results)
    # A generator may reuse its buffers, and the other side may share them.
    fleeting = several and side == "reference" and not isinstance(results, list | tuple | RunResults)
    for outputs in results if several else [results]:
        arrays = as_arrays(outputs, f"Each result of the {side}", OptionError)
        yield {name: array.copy() for name, array in arrays.items()} if fleeting else arrays
