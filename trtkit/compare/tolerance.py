"""The `Tolerance` validator."""

from __future__ import annotations

import bisect
import dataclasses
import decimal
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from trtkit.compare.allowance import Allowance, DefaultAllowance, StatedAllowance
from trtkit.compare.diagnosis import Worst, details, how_many, worst_of
from trtkit.compare.findings import Finding
from trtkit.compare.kinds import precision_of, widened
from trtkit.compare.pair import Pair
from trtkit.compare.parts import largest, part_pairs, total
from trtkit.compare.validators import ByPosition, Validator
from trtkit.errors import OptionError
from trtkit.tensors import Array, by_public_name, check_number

_SURE = 1 - 1e-5  # nearer to a limit than this, float32 arithmetic cannot tell the side
_TWO_DIGITS = decimal.Context(prec=2, rounding=decimal.ROUND_CEILING)
_DECADES_SEARCHED = 12


@dataclass(frozen=True)
class Tolerance(ByPosition):
    """Fails unless `|candidate - reference| <= atol + rtol * |reference|`.

    Give either and the other is 0. Give neither and both follow the precision in use and the output's
    scale. Integers, booleans and strings must be equal, and NaN equals nothing.

    Attributes:
        atol, rtol: A number, or one by output name. An output that neither names gets the default.
        statistic: `"max"` holds every element to the limit, a quantile such as `0.99` that share of
            them, and `"mean"` the mean error to the mean limit. A wrong NaN or Inf always fails.
    """

    _: KW_ONLY
    atol: float | Mapping[str, float] | None = None
    rtol: float | Mapping[str, float] | None = None
    statistic: str | float = "max"

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("atol", "rtol"):
            if isinstance(given := getattr(self, option), Mapping):
                vars(self)[option] = given = by_public_name(given, option)
            for value in given.values() if isinstance(given, dict) else [given]:
                check_number(value, option)
        if isinstance(self.statistic, np.floating):
            vars(self)["statistic"] = float(str(self.statistic))
        if self.statistic not in ("max", "mean") and not (
            isinstance(self.statistic, float) and 0 < self.statistic <= 1
        ):
            raise OptionError(f"statistic must be 'max', 'mean' or a quantile such as 0.99, not {self.statistic!r}.")

    def _named_outputs(self) -> Collection[str]:
        by_name = [given for given in (self.atol, self.rtol) if isinstance(given, dict)]
        return [*super()._named_outputs(), *(name for given in by_name for name in given)]

    def _for_output(self, name: str) -> Validator | None:
        own: dict[str, Any] = {o: given.get(name) for o in ("atol", "rtol") if isinstance(given := vars(self)[o], dict)}
        return dataclasses.replace(self, **own)._for_output(name) if own else super()._for_output(name)

    def _find_in_floats(self, pair: Pair, precision: str) -> Finding | None:
        if pair.largest_error == 0:
            return None
        allowance: Allowance
        if self.atol is None and self.rtol is None:
            allowance = DefaultAllowance(pair, precision_of((pair.reference, pair.candidate), precision))
        else:
            allowance = StatedAllowance(float(self.atol or 0), float(self.rtol or 0))  # type: ignore[arg-type]
        floor = allowance.floor * _SURE
        if pair.largest_error < floor and pair.mean_error < floor * allowance.most_mean_use:
            return None
        return None if self._holds(pair, allowance) else self._explain(pair, allowance)

    def _holds(self, pair: Pair, allowance: Allowance) -> bool:
        size, wrong, mean_use, mean_allowed = pair.reference.size, 0, 0.0, 0.0
        for _, error, allowed, use, outside in _survey(pair, allowance):
            if outside and self.statistic == "max":
                return allowance.excuses(use for *_, use, _ in _survey(pair, allowance))
            if outside and not largest(error) < math.inf:
                return False
            wrong += outside
            mean_use += total(np.minimum(use, 1) if outside and self.statistic != "mean" else use) / size
            mean_allowed += total(allowed) / size if self.statistic == "mean" else 0
        if isinstance(self.statistic, float) and wrong > round((1 - self.statistic) * size, 6):
            return False
        if isinstance(allowance, DefaultAllowance):
            return mean_use <= allowance.most_mean_use
        return self.statistic != "mean" or pair.mean_error <= mean_allowed

    def _explain(self, pair: Pair, allowance: Allowance) -> Finding:
        wrong, worst, largest_ratio, magnitude = 0, Worst(), 0.0, 0.0
        for expected, error, allowed, use, outside in _survey(pair, allowance):
            wrong += outside
            worst.add(error, allowed, use)
            scale = np.abs(pair.usable(expected))
            largest_ratio = max(largest_ratio, float(np.fmax.reduce(error / scale, initial=0)))
            magnitude += total(scale) / pair.reference.size
        passing = self._passing(pair, largest_ratio, magnitude)
        errors = (pair.errors(*sides) for sides in part_pairs(pair.reference, pair.candidate, pair.dtype))
        found = details(pair, wrong, worst, errors, passing)

        problem = f"{how_many(found)} are outside {allowance}"
        if self.statistic == "mean" or not wrong:
            problem = f"the mean error of {pair.mean_error:.3g} is too large for {allowance}"
        statistic = "" if self.statistic == "max" else f", statistic={self.statistic!r}"
        ways = " or ".join(f"Tolerance({option}={value:g}{statistic})" for option, value in passing.items())
        where = f"{worst_of(found, pair)} (allowed: {found.worst[0].allowed:.2g})"
        return Finding(f"{problem}; {where}. {ways or 'No tolerance'} would pass", found, allowance.rounding_from())

    def _passing(self, pair: Pair, largest_ratio: float, magnitude: float) -> dict[str, float]:
        """The least `atol`, and the least `rtol`, that would pass alone."""
        if not pair.largest_error < math.inf:
            return {}
        least = {"atol": pair.largest_error, "rtol": largest_ratio}
        if self.statistic == "mean":
            least = {"atol": pair.mean_error, "rtol": pair.mean_error / magnitude if magnitude else math.inf}
        elif self.statistic != "max":
            top = math.ceil(math.log10(pair.largest_error / _SURE))
            steps = [float(f"{m}e{e}") for e in range(top - _DECADES_SEARCHED, top) for m in range(10, 100)]
            first = bisect.bisect(steps, False, key=lambda atol: self._holds(pair, StatedAllowance(atol, 0)))
            return {"atol": steps[first]}
        rounded = {option: _rounded_up(value) for option, value in least.items()}
        return {option: value for option, value in rounded.items() if value < math.inf}


def _survey(pair: Pair, allowance: Allowance) -> Iterator[tuple[Array, Array, Array, Array, int]]:
    """By part: the reference, the error, its limit, the share of that used, and how many elements exceed it."""

    def measured(expected: Array, actual: Array) -> tuple[Array, Array, Array, Array]:
        error, allowed = pair.errors(expected, actual), allowance.at(pair.usable(expected))
        use = error / allowed
        if not allowance.floor > 1e-30:
            use[error == 0] = 0
        return expected, error, allowed, use

    for sides in part_pairs(pair.reference, pair.candidate, pair.dtype):
        part = measured(*sides)
        if largest(use := part[3]) < _SURE:
            yield *part, 0
            continue
        within = int(np.count_nonzero(use < _SURE))
        if within + np.count_nonzero(use > 1 / _SURE) < use.size or not pair.finite:
            part = measured(*map(widened, sides))
            within = int(np.count_nonzero(part[1] <= part[2]))
        yield *part, use.size - within


def _rounded_up(value: Any) -> float:
    return float(_TWO_DIGITS.create_decimal_from_float(float(value) / _SURE))
