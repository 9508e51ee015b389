"""Validators judge one output of a candidate against the reference's."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from trtkit.compare.diagnosis import differences
from trtkit.compare.findings import Finding
from trtkit.compare.kinds import INEXACT, kind_of, working_type
from trtkit.compare.pair import Pair
from trtkit.compare.parts import index_of, parts
from trtkit.errors import OptionError, brief
from trtkit.tensors import Array, as_tensor_names


@dataclass(frozen=True)
class Validator(abc.ABC):
    """The base class of what judges an output. A subclass implements `judge`.

    Attributes:
        outputs: The names of the outputs to judge; by default all.
    """

    outputs: Sequence[str] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        vars(self)["outputs"] = as_tensor_names(self.outputs, "outputs")

    @abc.abstractmethod
    def judge(self, reference: Array, candidate: Array, precision: str) -> str | None:
        """What is wrong, or `None`. The arrays have one shape; `precision` is the coarsest that made them."""

    def _label(self) -> str:
        return type(self).__name__

    def _named_outputs(self) -> Collection[str]:
        return self.outputs or ()

    def _for_output(self, name: str) -> Validator | None:
        return self if self.outputs is None or name in self.outputs else None


class Measuring(Validator):
    """One of trtkit's own, which share one pass over the arrays and never write to them."""

    def judge(self, reference: Array, candidate: Array, precision: str) -> str | None:
        with np.errstate(all="ignore"):
            finding = self._find(Pair(np.asarray(reference), np.asarray(candidate)), precision)
        return finding and finding.message

    @abc.abstractmethod
    def _find(self, pair: Pair, precision: str) -> Finding | None: ...


class ByPosition(Measuring):
    """Compares floats in its own way. Integers, booleans and strings must be equal."""

    def _find(self, pair: Pair, precision: str) -> Finding | None:
        return self._find_in_floats(pair, precision) if pair.kind in INEXACT else differences(pair)

    @abc.abstractmethod
    def _find_in_floats(self, pair: Pair, precision: str) -> Finding | None: ...


class Finiteness(Measuring):
    _what: ClassVar[str]
    _test: ClassVar[np.ufunc]

    def _find(self, pair: Pair, precision: str) -> Finding | None:
        if pair.finite:
            return None
        sides = ("reference", pair.reference), ("candidate", pair.candidate)
        problems = [f"the {side} has {where}" for side, array in sides if (where := self._where(array))]
        return Finding("; ".join(problems)) if problems else None

    def _where(self, array: Array) -> str | None:
        count = start = first = 0
        for part in parts(array, working_type(array.dtype)) if kind_of(array) in INEXACT else ():
            found = self._test(part)
            first = first if count else start + int(found.argmax())
            count, start = count + int(np.count_nonzero(found)), start + part.size
        if not count:
            return None
        return f"{self._what} in {count} of {array.size} values, first at {list(index_of(first, array.shape))}"


@dataclass(frozen=True)
class NoNaN(Finiteness):
    """Fails a NaN on either side."""

    _what, _test = "NaN", np.isnan


@dataclass(frozen=True)
class NoInf(Finiteness):
    """Fails an infinity on either side."""

    _what, _test = "Inf", np.isinf


@dataclass(frozen=True)
class Check(Validator):
    """Your `function(reference, candidate)` as a validator.

    It passes by returning `True` or nothing, and fails by returning `False` or a message, or by an `AssertionError`.
    """

    function: Callable[[Array, Array], Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function) or isinstance(self.function, type):
            raise OptionError(
                "A validator is an object such as NoNaN(), or a function of the reference's and the candidate's "
                f"array, not {self.function!r}."
            )

    def judge(self, reference: Array, candidate: Array, precision: str) -> str | None:
        answer = self.function(reference, candidate)
        if answer is None or isinstance(answer, str):
            return answer
        if not (isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_):
            raise OptionError(f"{self._label()} returned {answer!r:.80}. Return True, False, a message or nothing.")
        return None if np.all(answer) else "it returned False"

    def _label(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def examiner(validator: Validator) -> Callable[[Pair, str], Finding | None]:
    """How to ask a validator about an output."""
    if isinstance(validator, Measuring) and type(validator).judge is Measuring.judge:
        return validator._find

    def ask(pair: Pair, precision: str) -> Finding | None:
        try:
            answer: object = validator.judge(pair.reference.copy(), pair.candidate.copy(), precision)
        except AssertionError as error:
            return Finding(brief(error))
        if not isinstance(answer, str | None):  # False might mean "not right" as well as "nothing wrong"
            raise OptionError(f"{validator._label()}.judge returned {answer!r:.80}. Return what is wrong, or None.")
        return Finding(answer) if answer else None

    return ask
