"""Judge one candidate's outputs for one feed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trtkit.compare.allowance import FEWEST_FOR_SCALE
from trtkit.compare.detections.pictures import pictures
from trtkit.compare.detections.validator import Detections
from trtkit.compare.findings import Failure, Finding, OutputSummary, Picture
from trtkit.compare.kinds import kind_of, precision_of, strange_item
from trtkit.compare.layouts import Layouts, layout_advice
from trtkit.compare.pair import Pair
from trtkit.compare.tolerance import Tolerance
from trtkit.compare.validators import ByPosition, Finiteness, Validator, examiner
from trtkit.cutoffs import Cutoffs
from trtkit.errors import OptionError, suggestion
from trtkit.feeds import Feed
from trtkit.tensors import Array, Arrays


class Setting(NamedTuple):
    """What is known of a pair of results beyond their values."""

    runner: str
    iteration: int
    precision: str
    cutoffs: Cutoffs | None
    feed: Feed | None = None


@dataclass
class Round:
    """All that one feed showed. `stopped` are the runners that cannot go on."""

    failures: list[Failure] = field(default_factory=list)
    outputs: list[OutputSummary] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    magnitudes: dict[tuple[str, str], float] = field(default_factory=dict)  # of the small outputs, by runner and name
    doubts: dict[int, float] = field(default_factory=dict)  # a `Finding.rounding_from`, by place in `failures`
    seconds: dict[str, float] = field(default_factory=dict)
    stopped: list[str] = field(default_factory=list)


class _Panel:
    """The validators of one output. If it was matched as a set, its rows may differ in order and in number."""

    def __init__(self, validators: Iterable[Validator], *, as_set: bool = False) -> None:
        self.validators, self.as_set = list(validators), as_set
        self._examiners = [(validator._label(), examiner(validator)) for validator in self.validators]
        self.compares = not all(isinstance(validator, Finiteness) for validator in self.validators)

    def findings(self, pair: Pair, precision: str) -> list[tuple[str, Finding]]:
        reference, candidate = pair.reference, pair.candidate
        if pair.sample is None and (self.compares or not self.as_set):
            if reference.shape != candidate.shape:
                return [
                    ("Shape", Finding(f"the reference has shape {reference.shape} and the candidate {candidate.shape}"))
                ]
            if pair.kind != kind_of(candidate):
                return [
                    ("Type", Finding(f"the reference has dtype {reference.dtype} and the candidate {candidate.dtype}"))
                ]
        if pair.kind == "string" and (strange := strange_item(reference) or strange_item(candidate)):
            return [
                ("Type", Finding(f"it holds a {strange}, which cannot be judged; give an array of numbers or text"))
            ]
        if not self.validators and not self.as_set:
            return [("Outputs", Finding("no validator judges it; add one, or widen their outputs="))]
        return [(label, finding) for label, examine in self._examiners if (finding := examine(pair, precision))]

    def would_pass(self, reference: Array, precision: str) -> Callable[[Array], bool]:
        comparing = [validator for validator in self.validators if not isinstance(validator, Finiteness)]
        panel = _Panel(comparing or [Tolerance()])
        return lambda candidate: not panel.findings(Pair(reference, candidate), precision)


class Judge:
    """Gives each output to its validators, and lets none go unjudged."""

    def __init__(self, validators: Sequence[Validator], layouts: Layouts) -> None:
        self._layouts = layouts
        self._detections = [validator for validator in validators if isinstance(validator, Detections)]
        self._others = [validator for validator in validators if not isinstance(validator, Detections)]
        self._named = {name: validator._label() for validator in validators for name in validator._named_outputs()}
        self._named |= dict.fromkeys(layouts.names, "Comparator")
        self._panels = {name: _Panel(self._validators_of(name)) for name in self._named}
        self._usual = _Panel(self._validators_of(""))  # no output has that name

    @np.errstate(all="ignore")  # NaN and Inf are findings, and need no warning
    def judge(self, reference: Arrays, candidate: Arrays, setting: Setting, found: Round) -> None:
        """Add to `found`."""
        runner, iteration, precision = setting[:3]
        if not (either := reference | candidate):
            found.failures.append(Failure(None, "Outputs", iteration, "neither side has any output", runner))
            return
        for name, label in self._named.items():
            if name not in either:
                raise OptionError(f"{label} names {name!r}, which is not an output. {suggestion(name, either)}")
        candidate = self._layouts.apply(reference, candidate)
        panels = self._panels | self._judge_sets(reference, candidate, setting, found)
        for name in either:
            expected, actual = reference.get(name), candidate.get(name)
            if expected is None or actual is None:
                message = f"it is missing from the {'reference' if expected is None else 'candidate'}"
                found.failures.append(Failure(name, "Outputs", iteration, message, runner))
                found.outputs.append(
                    OutputSummary(runner, name, iteration, either[name].dtype, either[name].shape, precision)
                )
                continue
            pair, panel = Pair(expected, actual), panels.get(name, self._usual)
            advice = None
            for label, (message, details, rounding_from) in panel.findings(pair, precision):
                if advice is None and label not in ("NoNaN", "NoInf", "Outputs", "Type"):
                    arranged = name in self._layouts.names or panel.as_set
                    advice = (
                        "" if arranged else layout_advice(name, expected, actual, panel.would_pass(expected, precision))
                    )
                    message += advice
                if rounding_from is not None:
                    found.doubts[len(found.failures)] = rounding_from
                found.failures.append(Failure(name, label, iteration, message, runner, details))
            errors = (None, None) if pair.sample is None or panel.as_set else (pair.largest_error, pair.sample)
            if pair.sample is not None and 0 < expected.size < FEWEST_FOR_SCALE:
                found.magnitudes[runner, name] = sum(map(abs, expected.ravel().tolist())) / expected.size
            in_use = precision_of((expected, actual), precision)
            found.outputs.append(
                OutputSummary(runner, name, iteration, expected.dtype, expected.shape, in_use, *errors)
            )

    def _validators_of(self, name: str, *, as_set: bool = False) -> list[Validator]:
        wanted = (v for v in self._others if not (as_set and isinstance(v, ByPosition)) or name in v._named_outputs())
        return [own for validator in wanted if (own := validator._for_output(name)) is not None]

    def _judge_sets(self, reference: Arrays, candidate: Arrays, setting: Setting, found: Round) -> dict[str, _Panel]:
        """Match a detector's outputs. Returns who else judges each of them."""
        panels: dict[str, _Panel] = {}
        for validator in self._detections:
            verdicts, anchors, images = validator.judge_sets(reference, candidate, setting.precision, setting.cutoffs)
            for name, messages in verdicts.items():
                panels[name] = _Panel(self._validators_of(name, as_set=True), as_set=True)
                if messages:
                    message = messages[0] + (f" (and {len(messages) - 1} more)" if len(messages) > 1 else "")
                    found.failures.append(Failure(name, validator._label(), setting.iteration, message, setting.runner))
            for name in anchors:
                others = self._validators_of(name)
                panels.setdefault(
                    name, _Panel(others + [validator] * (not any(isinstance(v, Tolerance) for v in others)))
                )
            found.pictures += pictures(images, validator.box_order, setting.feed, setting.runner, setting.iteration)
        return panels
