"""Validators judge one output of a candidate against the reference's."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real

import ml_dtypes
import numpy as np

from trtkit.errors import OptionError
from trtkit.precision.names import coarsest
from trtkit.tensors import Array, as_tensor_names

# docs/comparing.md has the measurements behind these.
_DEFAULT_TOLERANCES = {"FP32": 5e-4, "TF32": 3e-2, "FP16": 5e-2}
_MEAN_SHARE = 0.4  # rounding puts a few elements far off; a fault moves most of them
_SOFTMAX_FACTOR = 3  # it turns a logit's absolute error into a relative one


@dataclass(frozen=True)
class Validator(abc.ABC):
    """`outputs` limits which outputs it judges."""

    outputs: Sequence[str] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        vars(self)["outputs"] = as_tensor_names(self.outputs, "outputs")

    @abc.abstractmethod
    def judge(self, reference: Array, candidate: Array, precision: str) -> str | None:
        """What is wrong, or `None`. The arrays have one shape; `precision` is the coarsest that made them."""


@dataclass(frozen=True)
class NoNaN(Validator):
    """Fails a NaN on either side."""

    def judge(self, reference: Array, candidate: Array, precision: str) -> str | None:
        return _find(np.isnan, "NaN", reference, candidate)


@dataclass(frozen=True)
class NoInf(Validator):
    """Fails an infinity on either side."""

    def judge(self, reference: Array, candidate: Array, precision: str) -> str | None:
        return _find(np.isinf, "Inf", reference, candidate)


@dataclass(frozen=True)
class Tolerance(Validator):
    """Fails unless `|candidate - reference| <= atol + rtol * |reference|` for every element.

    Give either and the other is 0. Give neither and both follow the precision in use and the output's
    scale. Integers, booleans and strings must be equal, and NaN equals nothing.
    """

    _: KW_ONLY
    atol: float | None = None
    rtol: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
                raise OptionError(f"{name} must be a finite number of at least 0, not {value!r}.")

    def judge(self, reference: Array, candidate: Array, precision: str) -> str | None:
        if not _is_inexact(reference):
            wrong = np.asarray(_comparable(reference) != _comparable(candidate))
            return _describe(wrong, wrong, "differ", reference, candidate)
        if min(reference.dtype.itemsize, candidate.dtype.itemsize) <= 2:
            precision = coarsest([precision, "FP16"])
        wide = np.complex128 if reference.dtype.kind == "c" else np.float64
        expected, actual = reference.astype(wide), candidate.astype(wide)
        with np.errstate(invalid="ignore", over="ignore"):
            equal, error = expected == actual, np.abs(actual - expected)
            magnitude = np.where(np.isfinite(expected), np.abs(expected), 0)
            by_default = self.atol is None and self.rtol is None
            atol, rtol = _defaults(expected, magnitude, equal, precision) if by_default else (self.atol, self.rtol)
            excess = error - ((atol or 0) + (rtol or 0) * magnitude)
            wrong = ~(equal | (excess <= 0))
        if wrong.any():
            problem = f"differ by more than atol={atol or 0:.3g} and rtol={rtol or 0:.3g} allow"
            return _describe(wrong, np.where(wrong, excess, -np.inf), problem, reference, candidate)
        if by_default and atol and (mean := np.where(equal, 0, error).mean()) > _MEAN_SHARE * atol:
            return f"the mean error is {mean:.3g}, above the {_MEAN_SHARE * atol:.3g} that {precision} explains"
        return None


def _defaults(expected: Array, magnitude: Array, equal: Array, precision: str) -> tuple[float, float]:
    """`atol` and `rtol`. The first is in proportion to the output's mean magnitude."""
    if equal.all():
        return 0.0, 0.0
    rtol = _DEFAULT_TOLERANCES[precision]
    if expected.ndim and np.array_equal(expected, magnitude) and np.allclose(magnitude.sum(axis=-1), 1, atol=2e-3):
        rtol *= _SOFTMAX_FACTOR
    # A mask such as -1e9, equal on both sides, must not excuse errors elsewhere.
    return rtol * float(min(magnitude.mean(), max(magnitude[~equal].mean(), 1))), rtol


def kind_of(array: Array) -> str:
    """Arrays of different kinds never agree."""
    if array.dtype.kind == "c":
        return "complex"
    if _is_inexact(array):
        return "float"
    return {"i": "integer", "u": "integer", "b": "boolean"}.get(array.dtype.kind, "string")


def _is_inexact(array: Array) -> bool:
    return array.dtype.kind in "fc" or array.dtype == ml_dtypes.bfloat16


def _comparable(array: Array) -> Array:
    """TensorFlow gives text as bytes, and ONNX Runtime as `str`."""
    if kind_of(array) != "string":
        return array
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    return np.fromiter(items, object, len(items)).reshape(array.shape)


def _find(test: np.ufunc, what: str, reference: Array, candidate: Array) -> str | None:
    problems = []
    for side, array in (("the reference", reference), ("the candidate", candidate)):
        if _is_inexact(array) and (found := test(array)).any():
            count = np.count_nonzero(found)
            problems.append(f"{side} has {what} in {count} of {array.size} values, first at {list(_peak(found))}")
    return "; ".join(problems) or None


def _describe(wrong: Array, badness: Array, problem: str, reference: Array, candidate: Array) -> str | None:
    if not wrong.any():
        return None
    at = _peak(badness)
    return (
        f"{np.count_nonzero(wrong)} of {wrong.size} values {problem}; "
        f"at {list(at)} the reference has {reference[at]!s} and the candidate {candidate[at]!s}"
    )


def _peak(array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(array), array.shape)))
