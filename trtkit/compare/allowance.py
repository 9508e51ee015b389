"""How far a correct result may lie from the reference.

docs/tolerances.md has the default rules in words, and the measurements behind the numbers.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trtkit.compare.kinds import widened
from trtkit.compare.pair import Pair
from trtkit.compare.parts import PART, largest, parts, sample_step, total
from trtkit.tensors import Array

_RELATIVE = {"FP32": 5e-4, "TF32": 3e-2, "FP16": 5e-2, "BF16": 0.25, "INT8": 0.4, "FP8": 0.4}
_MOST_RELATIVE = 0.45  # from a half on, a typical value could be lost altogether
_PROBABILITY_FACTOR = 3  # softmax and sigmoid turn a logit's absolute error into a relative one
_SIGMOID_ERROR = 1e-6  # ONNX Runtime's is off by up to 2e-7, however near to 0 its result
FEWEST_FOR_SCALE = 16  # fewer values tell neither an output's spread nor its scale
_MOST_ROWS_SUMMED = 256
_MOST_TAIL_USE, _MOST_TAIL_SHARE, _MOST_MEAN_USE_WITH_TAIL = 10, 0.01, {"FP16": 0.12}
_TAIL_STEP, _TAIL_GROWTH = 1 / 5, 3  # down to a fifth of an error, three times as many elements are that far off


@dataclass(slots=True)
class StatedAllowance:
    """`atol + rtol * |reference|`."""

    floor: float
    rtol: float
    most_mean_use = 1.0

    def __str__(self) -> str:
        return f"atol={self.floor:g}, rtol={self.rtol:g}"

    def at(self, expected: Array) -> Array:
        allowed: Array = self.floor + self.rtol * np.abs(expected)
        return allowed

    def excuses(self, uses: Iterable[Array]) -> bool:
        return False

    def rounding_from(self) -> float | None:
        return None


class DefaultAllowance:
    """Follows the precision and the reference's scale. No element is allowed less than `floor`."""

    most_mean_use = 0.2  # rounding takes a few elements near their limit; a fault moves most of them

    def __init__(self, pair: Pair, precision: str) -> None:
        self._pair, self._precision = pair, precision
        size, mean, magnitude = pair.reference.size, 0.0, 0.0
        for part in map(pair.usable, parts(pair.reference, pair.dtype)):
            mean, magnitude = mean + total(part) / size, magnitude + total(np.abs(part)) / size
        self._mean, self._magnitude = mean, magnitude
        # An offset that all values share must not excuse losing the differences between them.
        # Values that lie around 0 spread too widely for that rule to bind, which saves a pass.
        self._spread = math.inf
        if size >= FEWEST_FOR_SCALE and abs(mean) > magnitude * 2 / 3:
            finite = map(pair.usable, parts(pair.reference, pair.dtype))
            self._spread = sum([total(np.abs(part - mean)) / size for part in finite])
        self.floor: float = _RELATIVE[precision] * min(magnitude, 1, 5 * self._spread)

    def __str__(self) -> str:
        return f"the default tolerance for {self._precision}"

    def at(self, expected: Array) -> Array:
        relative, scale, least = self._terms
        magnitude = np.abs(expected)
        allowed: Array = scale + magnitude
        if self._spread < math.inf:
            np.minimum(allowed, 5 * (self._spread + np.abs(expected - self._mean)) + magnitude / 10, out=allowed)
        allowed *= relative
        return np.maximum(allowed, least) if least else allowed

    def excuses(self, uses: Iterable[Array]) -> bool:
        """Whether the elements past their limit are the thin tail that rounding leaves where a model amplifies it.

        A fault shows as a lone spike, or as a block with few smaller errors below it.
        """
        if self._precision == "FP32":
            return False
        size, outside, near, mean_use, worst = self._pair.reference.size, 0, 0, 0.0, np.zeros(_TAIL_GROWTH)
        for use in uses:
            outside += int(np.count_nonzero(use > 1))
            if not largest(use) <= _MOST_TAIL_USE or outside > size * _MOST_TAIL_SHARE:
                return False
            high = use[use > _TAIL_STEP]
            near, mean_use = near + high.size, mean_use + total(use) / size
            worst = np.partition(np.append(worst, high), -_TAIL_GROWTH)[-_TAIL_GROWTH:]
        thins_out = near >= _TAIL_GROWTH * outside and bool(worst.min() >= worst.max() * _TAIL_STEP)
        return thins_out and mean_use <= _MOST_MEAN_USE_WITH_TAIL.get(self._precision, self.most_mean_use)

    def rounding_from(self) -> float | None:
        """For a few values that may lie near 0 by chance: the usual magnitude at which their error is rounding."""
        pair = self._pair
        if pair.reference.size >= FEWEST_FOR_SCALE or not pair.finite:
            return None
        for_its_error = pair.largest_error / (_RELATIVE[self._precision] * self.most_mean_use / 2)
        return max(for_its_error, 2 * float(np.abs(widened(pair.reference)).max()))

    @cached_property
    def _terms(self) -> tuple[float, float, float]:
        if peak := self._largest_probability():
            relative = min(_RELATIVE[self._precision] * _PROBABILITY_FACTOR, _MOST_RELATIVE)
            return relative, self._scale(), min(_SIGMOID_ERROR, peak / 1000)
        return _RELATIVE[self._precision], self._scale(), 0

    def _largest_probability(self) -> float:
        """0, unless the values are rows that sum to 1, or scores up to 1 of which few stand out."""
        pair, peak = self._pair, 0.0
        if pair.kind == "complex" or not self._magnitude * 0.99 <= self._mean <= 1.01:
            return 0
        for part in map(pair.usable, parts(pair.reference, pair.dtype)):
            if part[part.argmin()] < 0:
                return 0
            peak = max(peak, largest(part))
        return peak if 10 * self._magnitude < peak <= 1 or _rows_sum_to_one(pair.reference) else 0

    def _scale(self) -> float:
        """The mean magnitude. Values far above the rest, such as masks or pixel coordinates, cannot lift it over 1."""
        if self._magnitude <= 1:
            return self._magnitude
        reference = self._pair.reference
        sample = np.abs(self._pair.usable(widened(reference.flat[:: sample_step(reference.size, PART)])))
        if not (nonzero := sample[sample > 0]).size:
            return 1
        rank = min(max(nonzero.size // 100, 2), nonzero.size)
        # How far the values would reach if all lay as densely as the smallest do.
        reach = np.partition(nonzero, rank - 1)[rank - 1] * nonzero.size / rank
        return min(self._magnitude, max(float(nonzero[nonzero <= 8 * reach].mean()), 1))


Allowance = StatedAllowance | DefaultAllowance


def rounding_share(precision: str) -> float:
    """The mean error that passes for rounding, as a share of the values."""
    return _RELATIVE[precision] * DefaultAllowance.most_mean_use


def default_allowance(reference: Array, precision: str) -> Array:
    """The error allowed at each element of a finite reference."""
    with np.errstate(all="ignore"):
        return (
            DefaultAllowance(Pair(reference, reference), precision)
            .at(widened(reference).ravel())
            .reshape(reference.shape)
        )


def _rows_sum_to_one(values: Array) -> bool:
    if not values.ndim:
        return False
    rows = np.atleast_2d(values)
    count = rows.size // rows.shape[-1]
    places = range(0, count, sample_step(count, min(_MOST_ROWS_SUMMED, max(PART // rows.shape[-1], 1))))
    taken = rows[0:1] if count == 1 else rows[np.unravel_index(places, rows.shape[:-1])]
    return bool((np.abs(taken.sum(axis=-1, dtype=float) - 1) <= 2e-3).all())
