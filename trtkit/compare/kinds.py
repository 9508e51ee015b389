"""What a dtype means for a comparison."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtkit.precision.names import coarsest
from trtkit.tensors import Array, limits_of

INEXACT = ("float", "complex")


def kind_of(array: Array) -> str:
    """Arrays of different kinds never agree."""
    return _kind(array.dtype)


@functools.lru_cache(maxsize=128)
def _kind(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "bc":
        return "boolean" if dtype.kind == "b" else "complex"
    # The `kind` of bfloat16, int4 and the like says nothing.
    with contextlib.suppress(ValueError, TypeError):
        limits_of(dtype, "iinfo")
        return "integer"
    with contextlib.suppress(ValueError, TypeError):
        limits_of(dtype, "finfo")
        return "float"
    return "string"


@functools.lru_cache(maxsize=128)
def working_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest that holds these floats and that NumPy is fast in."""
    return np.result_type(np.float32, *(dtype for dtype in dtypes if dtype.itemsize > 2))


def widened(array: Array) -> Array:
    return array.astype(np.promote_types(working_type(array.dtype), np.float64), copy=False)


def precision_of(arrays: Sequence[Array], precision: str) -> str:
    """Narrow floats are as coarse as FP16 or BF16, whatever arithmetic made them."""
    for array in arrays:
        if array.itemsize <= 2 and kind_of(array) == "float":
            precision = coarsest([precision, "FP16" if array.dtype.type is np.float16 else "BF16"])
    return precision


def strange_item(array: Array) -> str | None:
    """The type of an object in it that is neither text nor a whole number, and so has no exact comparison."""
    kinds = set(map(type, array.flat)) if array.dtype == object else ()
    return next((kind.__name__ for kind in kinds if not issubclass(kind, str | bytes | int | np.integer)), None)


def comparable(array: Array) -> Array:
    """Exact values in a type that NumPy compares. TensorFlow gives text as bytes, and ONNX Runtime as `str`."""
    if kind_of(array) != "string":
        return array if array.dtype.kind in "iub" else array.astype(np.int8)
    items = [item.encode(errors="surrogatepass") if isinstance(item, str) else item for item in array.ravel().tolist()]
    return np.fromiter(items, object, len(items)).reshape(array.shape)
