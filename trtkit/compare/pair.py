"""Both sides of one output, with what every validator wants to know of their difference."""

from __future__ import annotations

import math

import numpy as np

from trtkit.compare.kinds import INEXACT, kind_of, working_type
from trtkit.compare.parts import largest, part_pairs, sample_step, total
from trtkit.tensors import Array

_MOST_SAMPLED = 4096


class Pair:
    """Measures floats of one shape in one pass. Make it under `np.errstate(all="ignore")`.

    Attributes:
        finite: Whether that pass proved both sides free of NaN and Inf.
        largest_error, mean_error, sample: Of the absolute error. `sample` is `None` if nothing was measured.
    """

    __slots__ = ("candidate", "dtype", "finite", "kind", "largest_error", "mean_error", "reference", "sample")

    def __init__(self, reference: Array, candidate: Array) -> None:
        self.reference, self.candidate, self.kind = reference, candidate, kind_of(reference)
        self.finite, self.largest_error, self.mean_error = False, 0.0, 0.0
        self.sample: Array | None = None
        if self.kind in INEXACT and reference.shape == candidate.shape and self.kind == kind_of(candidate):
            self.dtype = working_type(reference.dtype, candidate.dtype)
            self._measure()

    def errors(self, expected: Array, actual: Array) -> Array:
        """For one part of each side. Equal infinities have none."""
        error: Array = np.abs(actual - expected)
        if not self.finite:
            error[expected == actual] = 0
        return error

    def usable(self, expected: Array) -> Array:
        """A part of the reference with 0 for NaN and Inf, which have no scale."""
        return expected if self.finite else np.where(np.isfinite(expected), expected, 0)

    def _measure(self) -> None:
        size, start, samples = self.reference.size, 0, []
        step = 1 if size <= _MOST_SAMPLED else sample_step(size, _MOST_SAMPLED)
        self.finite = True
        for expected, actual in part_pairs(self.reference, self.candidate, self.dtype):
            error = self.errors(expected, actual)
            if not (peak := largest(error)) < math.inf and self.finite:
                self.finite = False
                error = self.errors(expected, actual)
                peak = largest(error)
            if peak > self.largest_error or peak != peak:
                self.largest_error = peak
            self.mean_error += total(error) / size
            samples.append(error if step == 1 else error[-start % step :: step].copy())
            start += error.size
        self.sample = samples[0] if len(samples) == 1 else np.concatenate(samples or [np.zeros(0)])
