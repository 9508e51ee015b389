"""Where to cut off a tensor's range: rare large values are traded for finer steps."""

from __future__ import annotations

import numpy as np

from trtkit.precision.quantization.grids import Grid
from trtkit.precision.quantization.statistics import Histogram
from trtkit.tensors import Array

_PERCENTILE = 99.999
_LEVELS, _STRIDE = 128, 16


def clipped_peak(histogram: Histogram, method: str, grid: Grid) -> float:
    counts = histogram.counts.astype(float)
    if method == "percentile":
        return float(np.searchsorted(counts.cumsum(), counts.sum() * _PERCENTILE / 100) + 1) * histogram.width
    ends = range(len(counts), _LEVELS - 1, -_STRIDE)  # of equals, the widest wins
    losses = [_divergence(counts, end) if method == "entropy" else _squared_error(counts, end, grid) for end in ends]
    return ends[int(np.argmin(losses))] * histogram.width


def _squared_error(counts: Array, end: int, grid: Grid) -> float:
    centres = np.arange(len(counts)) + 0.5
    rounded = np.minimum(grid.rounded(centres, np.array(end / grid.largest)), end)
    return float(counts @ np.square(rounded - centres))


def _divergence(counts: Array, end: int) -> float:
    """Kullback and Leibler's, between the clipped distribution and what the levels keep of it."""
    clipped = np.append(counts[: end - 1], counts[end - 1 :].sum())
    used = clipped > 0
    levels = (np.arange(end) * _LEVELS // end)[used]
    kept = np.bincount(levels, counts[:end][used])[levels] / np.bincount(levels)[levels]
    if kept.sum() < counts.sum() * 0.99 or not kept.any():  # a few spikes would match themselves, whatever is cut off
        return np.inf
    p, q = clipped[used] / counts.sum(), np.maximum(kept / kept.sum(), 1e-12)
    return float(p @ np.log(p / q))
