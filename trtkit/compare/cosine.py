"""The `Cosine` validator."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from trtkit.compare.findings import Finding
from trtkit.compare.kinds import precision_of, widened
from trtkit.compare.pair import Pair
from trtkit.compare.parts import index_of
from trtkit.compare.rows import along, check_axis
from trtkit.compare.validators import ByPosition
from trtkit.tensors import Array, check_number

_DEFAULTS = {"FP32": 0.999999, "TF32": 0.999, "FP16": 0.999, "BF16": 0.995, "INT8": 0.97, "FP8": 0.95}
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Cosine(ByPosition):
    """Fails a vector that points another way than the reference's. It does not see their lengths.

    Attributes:
        minimum: The least cosine similarity; by default it follows the precision in use.
        axis: The one along which the vectors lie. By default each item of the first axis is one vector.
    """

    minimum: float | None = None
    _: KW_ONLY
    axis: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self.minimum, "minimum", -1, 1)
        check_axis(self.axis)

    def _find_in_floats(self, pair: Pair, precision: str) -> Finding | None:
        if pair.largest_error == 0 and pair.finite:
            return None
        minimum = self.minimum
        if minimum is None:
            minimum = _DEFAULTS[precision_of((pair.reference, pair.candidate), precision)]
        (a, places), (b, _) = self._vectors(pair.reference), self._vectors(pair.candidate)
        if pair.dtype != np.float32:
            a, b = _tamed(a), _tamed(b)
        ab, aa, bb = (np.einsum("ij,ij->i", x, y, dtype=float, casting="unsafe") for x, y in ((a, b), (a, a), (b, b)))
        # A vector of zeros has no direction, and agrees only with another.
        cosines = np.where((aa == 0) | (bb == 0), np.where(aa == bb, 1, -np.inf), ab / np.sqrt(aa * bb))
        if not (wrong := np.count_nonzero(~(cosines >= minimum - _ROUNDING))):
            return None
        worst = int(cosines.argmin())
        where = f"the vector at {list(index_of(worst, places))}" if len(cosines) > 1 else "it"
        problem = f"the cosine similarity of {wrong} of {len(cosines)} vectors is below {minimum:.9g}; {where}"
        if not math.isfinite(lowest := float(cosines[worst])):
            return Finding(f"{problem} {'holds NaN or Inf' if math.isnan(lowest) else 'is all zeros on one side'}")
        return Finding(f"{problem} has {lowest:.9g}. Cosine({math.floor(lowest * 1e7) / 1e7}) would pass")

    def _vectors(self, array: Array) -> tuple[Array, tuple[int, ...]]:
        """As rows, with the shape that numbers them."""
        if self.axis is not None:
            return along(array, self.axis, "Cosine")
        # Lone numbers have no direction but their sign.
        count = len(array) if array.ndim > 1 and array.size > len(array) else 1
        return array.reshape(count, -1), (count,)


def _tamed(rows: Array) -> Array:
    """Real rows of the same direction, whose squares neither overflow nor vanish."""
    rows = widened(rows)
    if rows.dtype.kind == "c":
        rows = np.concatenate([rows.real, rows.imag], axis=1)
    peaks = np.abs(rows).max(axis=1, keepdims=True)
    tamed: Array = rows / np.where(peaks > 0, peaks, 1)
    return tamed
