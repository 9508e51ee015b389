"""Walk large arrays in parts that stay in the processor's cache, so that no pass copies them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from trtkit.tensors import Array, Shape

PART = 1 << 16
_ONES = np.ones(4096, np.float32)


def parts(array: Array, dtype: np.dtype[Any] | None = None) -> Iterable[Array]:
    """Flat and in C order. A part may be the array's own memory, and lasts until the next is taken."""
    if array.size <= PART:
        return (np.asarray(array, dtype).ravel(),) if array.size else ()
    flags: Any = ["external_loop", "buffered", "refs_ok"]
    return np.nditer(array, flags, op_dtypes=[dtype], order="C", casting="unsafe", buffersize=PART)  # type: ignore[return-value]


def part_pairs(first: Array, second: Array, dtype: np.dtype[Any] | None = None) -> Iterable[tuple[Array, Array]]:
    """The `parts` of two arrays of one shape, in step."""
    if first.size <= PART:
        return ((np.asarray(first, dtype).ravel(), np.asarray(second, dtype).ravel()),) if first.size else ()
    flags: Any = ["external_loop", "buffered", "refs_ok"]
    return np.nditer([first, second], flags, op_dtypes=[dtype] * 2, order="C", casting="unsafe", buffersize=PART)  # type: ignore[return-value]


def total(part: Array) -> Any:
    """The sum, several times faster than `sum`. A long dot product would wake BLAS's threads, and wait for them."""
    value = (part.dot(_ONES[: part.size]) if part.size <= len(_ONES) else np.einsum("i->", part)).item()
    return value if abs(value) < math.inf else part.sum(dtype=np.promote_types(part.dtype, float)).item()


def largest(part: Array) -> float:
    """NaN if there is one. On few values, `argmax` takes a fifth of the time of `max`."""
    return part.item(part.argmax())


def sample_step(size: int, most: int) -> int:
    """A stride that takes at most so many elements, and does not fall on the same channel each time."""
    step = -(-size // most) or 1
    while math.gcd(step, size) > 1 and size:
        step += 1
    return step


def index_of(place: int, shape: Shape) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(place, shape)))
