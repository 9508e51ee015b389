"""An output as the vectors along one of its axes."""

from __future__ import annotations

from numbers import Integral

import numpy as np

from trtkit.errors import OptionError
from trtkit.tensors import Array, Shape


def check_axis(axis: object) -> None:
    if isinstance(axis, bool) or not isinstance(axis, Integral | None):
        raise OptionError(f"axis must be a whole number, not {axis!r}.")


def along(array: Array, axis: int, validator: str) -> tuple[Array, Shape]:
    """The vectors as rows, and the shape that numbers them."""
    array = np.atleast_1d(array)
    if not -array.ndim <= axis < array.ndim:
        raise OptionError(
            f"{validator} has axis={axis}, which an output of shape {array.shape} lacks. Limit it with outputs=."
        )
    moved = np.moveaxis(array, axis, -1)
    return moved.reshape(-1, moved.shape[-1]), moved.shape[:-1] or (1,)
