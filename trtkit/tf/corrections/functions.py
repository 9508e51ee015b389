"""Functions of single floats that tf2onnx lacks, or gets wrong at the extremes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from trtkit.tf.corrections.edit import Correction, Edit

_NEAR_ZERO, _POWERS = 0.1, range(1, 7)  # within it, these terms of a series reach float32's precision


def _formula(compute: Callable[..., str]) -> Correction:
    """float16 is rounded once, at the end."""

    def correct(op: Edit) -> None:
        op.finish(compute(op, *(op.cast(x, np.promote_types(op.dtype(), np.float32)) for x in op.inputs)))

    return correct


def _series_near_zero(op: Edit, x: str, coefficients: Sequence[float], elsewhere: str) -> str:
    total = op.Mul(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = op.Mul(op.Add(total, coefficient), x)
    return op.Where(op.Less(op.Abs(x), _NEAR_ZERO), total, elsewhere)


def _log1p(op: Edit, x: str) -> str:
    return _series_near_zero(op, x, [-((-1) ** n) / n for n in _POWERS], op.Log(op.Add(x, 1)))


def _expm1(op: Edit, x: str) -> str:
    return _series_near_zero(op, x, [1 / math.factorial(n) for n in _POWERS], op.Sub(op.Exp(x), 1))


def _zero_with(op: Edit, x: str, otherwise: str) -> str:
    return op.Where(op.Equal(x, 0), 0, otherwise)


def _erfc(op: Edit) -> None:
    """Keras's exact GELU uses it."""
    op.become("Sub", 1, op.Erf(op.inputs[0]))


def _atan2(op: Edit) -> None:
    """tf2onnx divides, which gives NaN for two infinities."""
    both = op.And(*(op.Equal(op.Abs(x), np.inf) for x in op.inputs))
    for index, x in enumerate(op.inputs):
        op.feed(index, op.Where(both, op.Sign(x), x))


def unfuse_threshold(op: Edit) -> None:
    """tf2onnx takes `x * cast(x > t)` for a ThresholdedRelu, which needs float32 and a single threshold."""
    x, threshold = op.inputs[0], np.array(op.attribute("alpha"), op.dtype())
    if threshold.ndim or threshold.dtype != np.float32:
        op.become("Mul", x, op.cast(op.Greater(x, threshold), threshold.dtype))


CORRECTIONS: dict[str, Correction] = {
    "Erfc": _erfc,
    "Atan2": _atan2,
    "Log": lambda op: op.become("Log", *op.inputs),  # tf2onnx refuses float16
    "Log1p": _formula(_log1p),
    "Expm1": _formula(_expm1),
    "IsInf": _formula(lambda op, x: op.Equal(op.Abs(x), np.inf)),
    "IsFinite": _formula(lambda op, x: op.Less(op.Abs(x), np.inf)),
    "Xlogy": _formula(lambda op, x, y: _zero_with(op, x, op.Mul(x, op.Log(y)))),
    "Xlog1py": _formula(lambda op, x, y: _zero_with(op, x, op.Mul(x, _log1p(op, y)))),
    "Xdivy": _formula(lambda op, x, y: _zero_with(op, x, op.Div(x, y))),
    "MulNoNan": _formula(lambda op, x, y: _zero_with(op, y, op.Mul(x, y))),
}
