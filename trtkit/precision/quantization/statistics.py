"""What calibration keeps of a tensor, in memory that does not grow with the data."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from trtkit.tensors import Array

_SAMPLED_ROWS, _FEWEST_ROWS, _BINS = 512, 32, 2048


def finite_rows(tensor: Array, axis: int) -> Array:
    """A row of channels for each position, less those that hold NaN or Inf."""
    rows = np.moveaxis(tensor, axis, -1).reshape(-1, tensor.shape[axis]).astype(np.float32, copy=False)
    finite = np.isfinite(rows)
    return rows if finite.all() else rows[finite.all(axis=1)]


class Channels:
    """Each channel's range and mean, and an even sample of the rows."""

    def __init__(self, rows: Array) -> None:
        self.low, self.high, self.sample = rows[0], rows[0], rows[:0]
        self._sum, self._count = np.zeros(rows.shape[1]), 0
        self._lots, self._random = np.zeros(0), np.random.default_rng(0)

    def add(self, rows: Array) -> None:
        self.low, self.high = np.minimum(self.low, rows.min(axis=0)), np.maximum(self.high, rows.max(axis=0))
        self._sum += rows.sum(axis=0, dtype=float)
        self._count += len(rows)
        lots = np.concatenate([self._lots, self._random.random(len(rows))])
        drawn = np.sort(np.argpartition(lots, min(_SAMPLED_ROWS, len(lots)) - 1)[:_SAMPLED_ROWS])
        old = drawn < len(self._lots)
        self.sample = np.concatenate([self.sample[drawn[old]], rows[drawn[~old] - len(self._lots)]])
        self._lots = lots[drawn]

    @property
    def ends(self) -> Array:
        return np.stack([self.low, self.high])

    @cached_property
    def median(self) -> Array:
        """For once all rows are in. A few huge values cannot move it."""
        return np.zeros_like(self.low) if self.mean is None else np.median(self.sample, axis=0)

    @property
    def mean(self) -> Array | None:
        """As FP16 holds it. `None` if there were too few rows to tell it from their spread."""
        with np.errstate(over="ignore"):
            mean = (self._sum / self._count).astype(np.float16).astype(np.float32)
        return mean if self._count >= _FEWEST_ROWS and np.isfinite(mean).all() else None


class Histogram:
    """Of magnitudes up to `peak`. Zeros are left out: every scale holds them, and padding is full of them."""

    def __init__(self, peak: float) -> None:
        self.width, self.counts = peak / _BINS, np.zeros(_BINS, np.int64)

    def add(self, values: Array) -> None:
        values = values.ravel(order="K")
        bins = np.minimum(np.abs(values) / np.float32(self.width), _BINS - 1).astype(np.intp)
        self.counts += np.bincount(bins, minlength=_BINS)
        self.counts[0] -= values.size - np.count_nonzero(values)
