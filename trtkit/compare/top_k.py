"""The `TopK` validator."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from trtkit.compare.findings import Finding
from trtkit.compare.pair import Pair
from trtkit.compare.parts import PART, index_of
from trtkit.compare.rows import along, check_axis
from trtkit.compare.validators import ByPosition
from trtkit.errors import OptionError
from trtkit.tensors import Array, as_count, check_number


@dataclass(frozen=True)
class TopK(ByPosition):
    """Fails unless the `k` largest values of each row are in the same places. Complex ones rank by magnitude.

    Attributes:
        axis: The one along which the rows lie.
        ordered: Whether they must also come in the same order.
        margin: Places whose values in the reference differ by at most this may swap. Equal ones always may.
        min_share: The share of an output's rows that must agree.
    """

    k: int = 1
    _: KW_ONLY
    axis: int = -1
    ordered: bool = True
    margin: float = 0
    min_share: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.k, "k", least=1)
        check_axis(self.axis)
        check_number(self.margin, "margin")
        check_number(self.min_share, "min_share", most=1)
        if None in (self.axis, self.margin, self.min_share) or not isinstance(self.ordered, bool):
            raise OptionError(f"{self!r} needs numbers for axis, margin and min_share, and True or False for ordered.")

    def _find_in_floats(self, pair: Pair, precision: str) -> Finding | None:
        if pair.largest_error == 0:
            return None
        if math.isnan(pair.largest_error):
            return Finding("NaN has no rank")
        (reference, places), (candidate, _) = (
            along(side, self.axis, "TopK") for side in (pair.reference, pair.candidate)
        )
        count, length = reference.shape
        if length <= (1 if self.ordered else self.k):
            return Finding(f"axis {self.axis} has size {length}, so any values would pass. Choose another axis or k")
        k, step = min(self.k, length), max(PART // length, 1)
        wrong, widest, worst = 0, 0.0, 0
        for start in range(0, count, step):
            expected, actual = (_ranked(side[start : start + step], pair) for side in (reference, candidate))
            gaps = self._gaps(expected, actual, k)
            wrong += int(np.count_nonzero(gaps > self.margin))
            if gaps.max() > widest:
                widest, worst = float(gaps.max()), start + int(gaps.argmax())
        if count - wrong >= round(self.min_share * count, 6):
            return None
        expected, actual = (_ranked(side[worst : worst + 1], pair) for side in (reference, candidate))
        return Finding(
            f"the top {k} differ in {wrong} of {count} rows; in row {list(index_of(worst, places))} the reference has "
            f"{_top(expected, -expected, k)[0].tolist()} and the candidate {_top(actual, expected, k)[0].tolist()}, "
            f"whose values in the reference lie {widest:.3g} apart. A larger margin= would pass"
        )

    def _gaps(self, expected: Array, actual: Array, k: int) -> Array:
        """By row, how far the reference's values at the candidate's places are from its own best."""
        best = np.sort(_largest(expected, k))[:, ::-1]
        chosen = np.take_along_axis(expected, _top(actual, expected, k), axis=1)
        if not self.ordered:
            chosen = np.sort(chosen)[:, ::-1]
        gaps: Array = np.where(best == chosen, 0, np.abs(best.astype(float) - chosen)).max(axis=1)
        return gaps


def _ranked(rows: Array, pair: Pair) -> Array:
    rows = rows.astype(pair.dtype, copy=False)
    return np.abs(rows) if pair.kind == "complex" else rows


def _top(values: Array, merit: Array, k: int) -> Array:
    """The places of each row's largest. A tie goes to the least `merit`, so that a flat row cannot pass by luck."""
    least = _largest(values, k)[:, :1]
    places = np.flatnonzero(values >= least) % values.shape[1]
    if places.size > k * len(values):
        claims = np.where(values > least, -np.inf, np.where(values == least, np.nan_to_num(merit), np.inf))
        places = np.argpartition(claims, k - 1)[:, :k] if k > 1 else claims.argmin(axis=1)
    places = places.reshape(-1, k)
    if k == 1:
        return places
    keys = np.take_along_axis(merit, places, 1), -np.take_along_axis(values, places, 1)
    return np.take_along_axis(places, np.lexsort(keys), 1)


def _largest(rows: Array, k: int) -> Array:
    """The largest `k` of each row, the least of them first."""
    return np.partition(rows, -k)[:, -k:] if k > 1 else np.take_along_axis(rows, rows.argmax(axis=1)[:, None], 1)
