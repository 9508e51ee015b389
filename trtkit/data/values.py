"""Made-up values for one input: random ones, and the edge cases of its range."""

from __future__ import annotations

import string
from collections.abc import Callable
from typing import Any

import numpy as np

from trtkit.data.inputs import TEXT_KINDS, float_info, integer_limits
from trtkit.errors import OptionError
from trtkit.tensors import Array, Shape

# Low and high, both included. Each is a number, or nested lists that broadcast to the input's shape.
Bounds = tuple[Any, Any]
Pattern = Callable[[Array, Array, Array], Array]

_LETTERS = np.array(list(string.ascii_lowercase))


def as_bounds(bounds: Any, what: str) -> Bounds:
    try:
        low, high = map(np.asarray, bounds)
        if all(end.dtype.kind in "biuf" and np.isfinite(end).all() for end in (low, high)) and (low <= high).all():
            return low.tolist(), high.tolist()
    except (TypeError, ValueError):
        pass
    raise OptionError(f"{what} must be (low, high) with low <= high, not {bounds!r}.")


class ValueRange:
    """The values that an input may take."""

    def __init__(self, name: str, dtype: np.dtype[Any], bounds: Bounds | None) -> None:
        self._name, self._dtype = name, dtype
        self._limits = integer_limits(dtype)
        if self._limits:
            self._bounds = self._whole_numbers(bounds, *self._limits)
        elif bounds or dtype.kind in TEXT_KINDS:
            self._bounds = bounds or (0, 0)
        else:
            self._bounds = max(-1, float(float_info(dtype).min)), 1  # an 8-bit scale is always positive

    def _whole_numbers(self, bounds: Bounds | None, least: int, most: int) -> Bounds:
        if bounds is None:
            return (least, most) if self._dtype.itemsize == 1 else (0, 1)
        # Python's integers keep all 64 bits.
        low, high = (np.asarray(end, object) for end in bounds)
        low, high = (np.vectorize(int, "O")(end) for end in (-(-low // 1), high // 1))
        if not np.all((least <= low) & (low <= high) & (high <= most)):
            raise OptionError(f"ranges[{self._name!r}] is {bounds}, which does not suit {self._dtype}. Change it.")
        native = np.int8 if self._dtype.kind == "V" else self._dtype
        return low.astype(native), high.astype(native)

    def draw(self, random: np.random.Generator, shape: Shape) -> Array:
        dtype, (low, high) = self._dtype, self._bounds
        if dtype.kind in TEXT_KINDS:
            return np.asarray(random.choice(_LETTERS, shape)).astype(dtype)
        try:
            if self._limits:
                native = np.int8 if dtype.kind == "V" else dtype
                return np.asarray(random.integers(low, high, shape, native, endpoint=True), dtype)
            values = random.uniform(low, high, shape)
        except ValueError as error:
            raise OptionError(
                f"ranges[{self._name!r}] does not suit the input's shape {shape}. Give low and high as numbers, "
                "or each as a list with a number for every element of the last axis."
            ) from error
        if dtype.kind == "c":
            values = values + 1j * random.uniform(low, high, shape)
        return np.asarray(values).astype(dtype)

    def edge_case(self, pattern: Pattern, random: np.random.Generator, shape: Shape) -> Array:
        noise = self.draw(random, shape)
        if self._dtype.kind in TEXT_KINDS:
            return noise
        low, high = self._ends()

        def part(values: Array) -> Array:
            return np.broadcast_to(np.clip(pattern(low, high, values.astype(low.dtype)), low, high), shape)

        values = part(noise.real) + 1j * part(noise.imag) if self._dtype.kind == "c" else part(noise)
        return np.array(values, self._dtype, order="C")

    def _ends(self) -> tuple[Array, Array]:
        """The outermost values of the dtype that lie inside the range, in a type that can do arithmetic."""
        if self._limits:
            whole = self._dtype if self._dtype.kind in "iu" else np.int8
            return np.asarray(self._bounds[0], whole), np.asarray(self._bounds[1], whole)
        info = float_info(self._dtype)
        exact = np.float64 if info.bits > 32 else np.float32
        ends = []
        for bound, inwards in zip(self._bounds, (1, -1), strict=True):
            end = np.asarray(np.clip(bound, float(info.min), float(info.max))).astype(info.dtype)
            outside = inwards * (end.astype(np.float64) - bound) < 0
            ends.append(np.where(outside, np.nextafter(end, info.max if inwards > 0 else info.min), end).astype(exact))
        return ends[0], ends[1]


def _flat(low: Array, high: Array, _: Array) -> Array:
    """The middle of the range, or half its top where the middle is zero, which is a case of its own."""
    if low.dtype.kind == "f":
        middle, half = low / 2 + high / 2, high / 2
    else:
        middle, half = low // 2 + high // 2 + (low | high) % 2, high - high // 2
    return np.where(middle == 0, half, middle)


def _both_ends(low: Array, high: Array, noise: Array) -> Array:
    middle = low / 2 + high / 2 if low.dtype.kind == "f" else low // 2 + high // 2 + (low & high) % 2
    return np.where(noise > middle, high, low)


def unchanged(low: Array, high: Array, noise: Array) -> Array:
    return noise


PATTERNS: tuple[Pattern, ...] = (
    _flat,
    lambda low, high, noise: np.zeros_like(low),
    lambda low, high, noise: low,
    lambda low, high, noise: high,
    _both_ends,
)
