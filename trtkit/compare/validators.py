"""Validators judge one output of a candidate against the reference's."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real

import ml_dtypes
import numpy as np

from trtkit.compare.allowance import MOST_MEAN_USE, default_allowance
from trtkit.errors import OptionError
from trtkit.precision.names import coarsest
from trtkit.tensors import Array, as_tensor_names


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
        check_tolerance(self.atol, "atol")
        check_tolerance(self.rtol, "rtol")

    def judge(self, reference: Array, candidate: Array, precision: str) -> str | None:
        if not _is_inexact(reference):
            wrong = np.asarray(_comparable(reference) != _comparable(candidate))
            return _describe(wrong, _peak(wrong), "differ", reference, candidate) if wrong.any() else None
        precision = precision_of([reference, candidate], precision)
        wide = np.complex128 if reference.dtype.kind == "c" else np.float64
        expected, actual = reference.astype(wide), candidate.astype(wide)
        if (equal := expected == actual).all():
            return None
        by_default = self.atol is None and self.rtol is None
        with np.errstate(all="ignore"):
            error, finite = np.where(equal, 0, np.abs(actual - expected)), np.where(np.isfinite(expected), expected, 0)
            if by_default:
                allowed, rule = default_allowance(finite, precision), f"the default tolerance for {precision}"
            else:
                atol, rtol = self.atol or 0, self.rtol or 0
                allowed, rule = atol + rtol * np.abs(finite), f"atol={atol:g}, rtol={rtol:g}"
            use = np.where(equal, 0, error / allowed)
        if (wrong := ~(error <= allowed)).any():
            at = _peak(np.where(wrong, use, 0))
            return f"{_describe(wrong, at, f'are outside {rule}', reference, candidate)} (allowed: {allowed[at]:.2g})"
        if by_default and use.mean() > MOST_MEAN_USE:
            return f"the mean error of {error.mean():.3g} is more than rounding in {precision} explains"
        return None


def check_tolerance(value: float | None, name: str) -> None:
    if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
        raise OptionError(f"{name} must be a finite number of at least 0, not {value!r}.")


def precision_of(arrays: Sequence[Array], precision: str) -> str:
    """Floats of 16 bits are as coarse as FP16, whatever arithmetic made them."""
    narrow = any(_is_inexact(array) and array.itemsize <= 2 for array in arrays)
    return coarsest([precision, "FP16"]) if narrow else precision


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


def _describe(wrong: Array, at: tuple[int, ...], problem: str, reference: Array, candidate: Array) -> str:
    return (
        f"{np.count_nonzero(wrong)} of {wrong.size} values {problem}; "
        f"at {list(at)} the reference has {reference[at]!s} and the candidate {candidate[at]!s}"
    )


def _peak(array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(array), array.shape)))
