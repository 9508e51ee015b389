"""Run several runners on the same feeds and judge their outputs."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from trtkit.compare.comparison import Comparison
from trtkit.compare.detections.validator import Detections
from trtkit.compare.findings import Failure
from trtkit.compare.validators import NoInf, NoNaN, Tolerance, Validator, kind_of
from trtkit.cutoffs import Cutoffs
from trtkit.data import DataLoader, check_data, iterate_feeds
from trtkit.errors import OptionError, TrtkitError, suggestion
from trtkit.feeds import Feed, as_array
from trtkit.precision.names import as_precision, coarsest
from trtkit.runners.base import Runner
from trtkit.tensors import Array, Arrays, TensorSpec, as_count, by_public_name

Results = Mapping[str, Any] | Iterable[Mapping[str, Any]]


class Comparator:
    """Checks candidates against a reference. By default with `NoNaN`, `NoInf`, `Tolerance` and `Detections`."""

    def __init__(self, validators: Sequence[Validator] | Validator | None = None) -> None:
        if validators is None:
            validators = [NoNaN(), NoInf(), Tolerance(), Detections()]
        self.validators = tuple(validators) if isinstance(validators, Iterable) else (validators,)
        if not self.validators or not all(isinstance(validator, Validator) for validator in self.validators):
            raise OptionError(f"validators must be a list such as [NoNaN(), Tolerance()], not {validators!r}.")

    def run(
        self, runners: Sequence[Runner], data: Feed | Iterable[Feed] | None = None, *, warm_up: int = 0
    ) -> Comparison:
        """Activate the runners, and compare each with the first, one feed at a time.

        Args:
            data: An iterable of feeds or a `DataLoader`; by default `DataLoader()`.
            warm_up: Untimed calls of each runner on the first feed.
        """
        runners = list(runners) if isinstance(runners, Iterable) else [runners]
        if len(runners) < 2 or not all(isinstance(runner, Runner) for runner in runners):
            raise OptionError(f"A comparison needs a list of two or more runners, the reference first, not {runners}.")
        warm_up, data = as_count(warm_up, "warm_up", least=0), DataLoader() if data is None else data
        check_data(data)
        names = _distinct_names(runners)
        timings: dict[str, list[float]] = {name: [] for name in names}
        failures: list[Failure] = []
        with contextlib.ExitStack() as active:
            for runner in runners:
                active.enter_context(runner)
            for iteration, feed in enumerate(iterate_feeds(data, _shared_inputs(runners))):
                results = []
                for name, runner in zip(names, runners, strict=True):
                    outputs, seconds = _timed(runner, feed, 0 if iteration else warm_up, f"{name}, on feed {iteration}")
                    results.append(outputs)
                    timings[name].append(seconds)
                for name, runner, outputs in zip(names[1:], runners[1:], results[1:], strict=True):
                    precision = coarsest([runners[0].precision, runner.precision])
                    cutoffs = runners[0].cutoffs or runner.cutoffs
                    failures += self._judge(results[0], outputs, precision, cutoffs, iteration, name)
        return Comparison(names, len(timings[names[0]]), failures, timings)

    def compare(
        self, reference: Results, candidate: Results, *, precision: str = "FP32", cutoffs: Cutoffs | None = None
    ) -> Comparison:
        """Judge results that you already have: each a dict of arrays, or a list of such dicts.

        Args:
            precision: The coarsest that made them, which sets the default tolerance.
            cutoffs: A detector's, for `Detections`, such as a runner's `cutoffs`.
        """
        precision = as_precision(precision)
        if not isinstance(cutoffs, Cutoffs | None):
            raise OptionError(f"cutoffs must be a Cutoffs, such as an active runner's, not {cutoffs!r}.")
        failures: list[Failure] = []
        iterations = 0
        for expected, actual in itertools.zip_longest(_each(reference, "reference"), _each(candidate, "candidate")):
            if expected is None or actual is None:
                message = f"the {'reference' if expected is None else 'candidate'} has no result for this feed"
                failures.append(Failure(None, "Iterations", iterations, message, "candidate"))
            else:
                failures += self._judge(expected, actual, precision, cutoffs, iterations, "candidate")
            iterations += 1
        if not iterations:
            raise OptionError("Both sides are empty, so there is nothing to compare. Give at least one result.")
        return Comparison(["reference", "candidate"], iterations, failures, {})

    def _judge(
        self, reference: Arrays, candidate: Arrays, precision: str, cutoffs: Cutoffs | None, iteration: int, runner: str
    ) -> list[Failure]:
        names = list(reference | candidate)
        if not names:
            return [Failure(None, "Outputs", iteration, "neither side has any output", runner)]
        for validator in self.validators:
            if unknown := [name for name in validator.outputs or () if name not in reference and name not in candidate]:
                raise OptionError(
                    f"{type(validator).__name__} names {unknown[0]!r}, which is not an output. "
                    f"{suggestion(unknown[0], names)}"
                )
        found: list[tuple[str, str, str]] = []
        as_sets: set[str] = set()
        by_position = {name: [v for v in self.validators if _judges_alone(v, name)] for name in names}
        for validator in self.validators:
            if isinstance(validator, Detections):
                verdicts, anchors = validator.judge_sets(reference, candidate, precision, cutoffs)
                as_sets.update(verdicts)
                found += [(name, type(validator).__name__, _first(said)) for name, said in verdicts.items() if said]
                for name in anchors:
                    if not any(isinstance(other, Tolerance) for other in by_position[name]):
                        by_position[name].append(validator)
        for name in names:
            problems = _problems(
                reference.get(name), candidate.get(name), by_position[name], precision, name in as_sets
            )
            found += [(name, check, message) for check, message in problems]
        return [Failure(name, check, iteration, message, runner) for name, check, message in found]


def _judges_alone(validator: Validator, name: str) -> bool:
    return not isinstance(validator, Detections) and (validator.outputs is None or name in validator.outputs)


def _first(messages: Sequence[str]) -> str:
    return messages[0] + (f" (and {len(messages) - 1} more)" if len(messages) > 1 else "")


def _problems(
    reference: Array | None, candidate: Array | None, validators: Sequence[Validator], precision: str, as_set: bool
) -> Iterator[tuple[str, str]]:
    """Those of one output. If it was matched as a set, its rows may differ in order and in number."""
    if as_set:
        validators = [v for v in validators if v.outputs is not None or not isinstance(v, Tolerance)]
    any_layout = as_set and all(isinstance(validator, NoNaN | NoInf) for validator in validators)
    if reference is None or candidate is None:
        yield "Outputs", f"it is missing from the {'reference' if reference is None else 'candidate'}"
    elif reference.shape != candidate.shape and not any_layout:
        yield "Shape", f"the reference has shape {reference.shape} and the candidate {candidate.shape}"
    elif kind_of(reference) != kind_of(candidate) and not any_layout:
        yield "Type", f"the reference has dtype {reference.dtype} and the candidate {candidate.dtype}"
    elif not validators and not as_set:
        yield "Outputs", "no validator judges it; add one, or widen their outputs="
    else:
        for validator in validators:
            if message := validator.judge(reference, candidate, precision):
                yield type(validator).__name__, message


def _timed(runner: Runner, feed: Feed, warm_up: int, where: str) -> tuple[Arrays, float]:
    try:
        for _ in range(warm_up):
            runner.infer(feed)
        start = time.perf_counter()
        return runner.infer(feed), time.perf_counter() - start
    except TrtkitError as error:
        raise type(error)(f"{where}: {error}") from error


def _distinct_names(runners: Sequence[Runner]) -> list[str]:
    names = [runner.name for runner in runners]
    return [f"{name} #{index + 1}" if names.count(name) > 1 else name for index, name in enumerate(names)]


def _shared_inputs(runners: Sequence[Runner]) -> dict[str, TensorSpec]:
    """The inputs, with each open size filled in by a runner that fixes it or is tuned for one."""
    offers = [runner.inputs for runner in runners]
    offers += [{n: TensorSpec(r.inputs[n].dtype, shape) for n, shape in r.typical_shapes.items()} for r in runners]
    shared: dict[str, TensorSpec] = {}
    for name, offer in itertools.chain.from_iterable(map(dict.items, offers)):
        known = shared.setdefault(name, offer)
        if known.shape is None:
            shared[name] = TensorSpec(known.dtype, offer.shape)
        elif offer.shape is not None and len(offer.shape) == len(known.shape):
            sizes = (b if a is None else a for a, b in zip(known.shape, offer.shape, strict=True))
            shared[name] = TensorSpec(known.dtype, tuple(sizes))
    return shared


def _each(results: Results, side: str) -> Iterator[Arrays]:
    several = isinstance(results, Iterable) and not isinstance(results, Mapping) and not hasattr(results, "dtype")
    for outputs in results if several else [results]:
        named = by_public_name(outputs, f"Each result of the {side}")  # type: ignore[arg-type]
        # Copied, since a generator may reuse its buffers, and the other side may share them.
        yield {
            name: as_array(name, v).copy() if isinstance(results, Iterator) else as_array(name, v)
            for name, v in named.items()
        }
