"""Match values that come with no name, or no dtype, to a model's inputs."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtkit.errors import FeedError, listing
from trtkit.feeds import as_array
from trtkit.tensors import Array, ShapeRange, TensorSpec, limits_of

Inputs = Mapping[str, TensorSpec]
# For each input, the ranges that a converted graph was built for. The first one's `opt` is the typical shape.
Planned = Mapping[str, Sequence[ShapeRange]]

TEXT_KINDS = "OSUT"


def only_input(inputs: Inputs, what: str, advice: str) -> str:
    if len(inputs) == 1:
        return next(iter(inputs))
    if not inputs:
        raise FeedError(f"{what} names no input, and no runner declares one. Pass FunctionRunner(inputs=). {advice}.")
    raise FeedError(f"{what} names no input, and the model has several: {listing(inputs)}. {advice}.")


def integer_limits(dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """The least and greatest value of a boolean or integer dtype, 4-bit ones included."""
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind in "iu" or (dtype.kind == "V" and "int" in dtype.name):
        info = limits_of(dtype, "iinfo")
        return int(info.min), int(info.max)
    return None


def float_info(dtype: np.dtype[Any]) -> np.finfo[Any]:
    return limits_of(dtype, "finfo")


def from_literal(name: str, value: Any, spec: TensorSpec | None) -> Array:
    """Python's numbers, strings and nested lists as the input's dtype. Only floats may round."""
    array = as_array(name, value)
    if spec is None:
        return array
    if (cast := _cast(value, array, spec.dtype)) is not None:
        return cast
    items = np.ndenumerate(np.asarray(value, object))
    misfits = (pair for pair in items if _cast(pair[1], as_array(name, pair[1]), spec.dtype) is None)
    index, item = next(misfits, ((), value))
    place = f" at {list(index)}" if index else ""
    raise FeedError(f"Input {name!r} takes {spec.dtype}, which cannot hold {reprlib.repr(item)}{place}. Correct it.")


def _cast(value: Any, array: Array, dtype: np.dtype[Any]) -> Array | None:
    if dtype.kind in TEXT_KINDS:
        if all(isinstance(item, str | bytes) for item in np.asarray(value, object).flat):
            return array.astype(dtype)
    elif array.dtype.kind in ("biufc" if dtype.kind == "c" else "biuf"):
        with np.errstate(all="ignore"), contextlib.suppress(OverflowError, ValueError):
            # NumPy reads a list of small and huge integers as floats.
            cast = np.asarray(value, dtype) if dtype == np.uint64 else array.astype(dtype)
            if (cast == array if integer_limits(dtype) else np.isfinite(cast) == np.isfinite(array)).all():
                return cast
    return None
