"""Where the marks lie in a plot of error against depth."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from trtkit.debugging.findings import Layer

_LEFT, _RIGHT = 84, 860
_NOT_FINITE, _TOP, _BOTTOM, _EXACT = 36, 64, 262, 290  # a logarithmic axis has room for neither end
_MOST_TICKS = 8


class Mark(NamedTuple):
    x: float
    y: float
    label: str
    diverges: bool


class Plot:
    def __init__(self, layers: Sequence[Layer], steps: Sequence[str], first: str | None) -> None:
        powers = [math.log10(error) for layer in layers for error in layer.errors.values() if 0 < error < math.inf]
        self._low = math.floor(min(powers, default=-8))
        self._high = max(math.ceil(max(powers, default=0)), self._low + 1)
        self._deepest = max(1, *(layer.depth for layer in layers))
        decades = range(self._low, self._high + 1, math.ceil((self._high - self._low) / _MOST_TICKS))
        self.left, self.right = _LEFT, _RIGHT
        self.rows = [(_NOT_FINITE, "not finite"), *((self._y(10.0**p), f"1e{p}") for p in decades), (_EXACT, "0")]
        depths = range(0, self._deepest + 1, math.ceil(self._deepest / _MOST_TICKS))
        self.columns = [(self._x(depth), depth) for depth in depths]
        self.series = {
            step: [
                Mark(self._x(layer.depth), self._y(error), f"{layer.name}: {error:.1e}", step in layer.faults)
                for layer in layers
                if (error := layer.errors.get(step)) is not None
            ]
            for step in steps
        }
        # The line follows the worst tensor of each depth.
        self.lines = {
            step: " ".join(f"{x},{y}" for x, y in dict(sorted((m[:2] for m in marks), key=_rising)).items())
            for step, marks in self.series.items()
        }
        self.first = next((self._x(layer.depth) for layer in layers if layer.name == first), None)

    def _x(self, depth: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * depth / self._deepest, 1)

    def _y(self, error: float) -> float:
        if not 0 < error < math.inf:
            return _NOT_FINITE if error else _EXACT
        return round(_BOTTOM + (_TOP - _BOTTOM) * (math.log10(error) - self._low) / (self._high - self._low), 1)


def _rising(point: tuple[float, float]) -> tuple[float, float]:
    return point[0], -point[1]
