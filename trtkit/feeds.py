"""Check a feed against a model's inputs."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from trtkit.errors import FeedError, TrtkitError, brief, listing
from trtkit.tensors import Array, Arrays, Shape, TensorSpec, by_public_name, check_input_names, format_shape

Feed = Mapping[str, Any]


class FeedChecker:
    """Turns feeds into arrays that suit `inputs`, or says why they do not."""

    def __init__(self, inputs: Mapping[str, TensorSpec], convert: Callable[[str, object], Any] | None = None) -> None:
        """`convert` is by default `as_array`. What it gives needs a `dtype`, a `shape` and an `ndim`."""
        self._inputs, self._convert = inputs, convert or as_array
        self._dtypes = [(name, spec.dtype) for name, spec in inputs.items()]
        self._last_shapes: dict[str, Shape | None] = dict.fromkeys(inputs)

    def __call__(self, feed: Feed) -> Arrays:
        # A feed of the right arrays, the usual case, costs a few comparisons.
        if type(feed) is dict and len(feed) == len(self._dtypes):
            for name, dtype in self._dtypes:
                array = feed.get(name)
                if type(array) is not np.ndarray or array.dtype != dtype:
                    break
                if (shape := array.shape) != self._last_shapes[name]:
                    if not self._inputs[name].admits(shape):
                        break
                    self._last_shapes[name] = shape
            else:
                return feed
        return self._check(feed)

    def _check(self, feed: Feed) -> Arrays:
        values = by_public_name(feed, "A feed", FeedError)
        check_input_names(values, self._inputs, "The feed", FeedError)
        if missing := [name for name in self._inputs if name not in values]:
            needed = ", ".join(f"{name!r}: {self._inputs[name]}" for name in missing)
            raise FeedError(f"The feed lacks {listing(missing)}. Add {needed}.")
        return {
            name: _conform(name, values[name], self._convert(name, values[name]), spec)
            for name, spec in self._inputs.items()
        }


def check_many(feeds: Iterable[Feed]) -> None:
    if isinstance(feeds, Mapping):
        raise FeedError("infer_many takes a list or a generator of feeds, not one dict. For one feed, call infer.")


def as_array(name: str, value: object) -> Array:
    try:
        # NumPy's fixed-width strings drop trailing zero bytes.
        return np.asarray(value, dtype=object if _is_text(value) else None)
    except (ValueError, TypeError, RuntimeError) as error:
        raise FeedError(f"Tensor {name!r} is not an array: {brief(error)}") from error


def as_arrays(values: Mapping[str, Any], what: str, error: type[TrtkitError] = FeedError) -> Arrays:
    """By public name. Those that are arrays already are not copied."""
    named = by_public_name(values, what, error)
    return {name: value if type(value) is np.ndarray else as_array(name, value) for name, value in named.items()}


def _is_text(value: object) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, str | bytes)


def _conform(name: str, value: object, array: Array, spec: TensorSpec) -> Array:
    on_host = isinstance(array, np.ndarray)
    literal = on_host and not hasattr(value, "dtype")
    if spec.dtype == object and array.dtype.kind in "SUT":
        array = array.astype(object)
    elif literal and _literal_fits(array, spec.dtype):
        array = array.astype(spec.dtype)
    if array.dtype != spec.dtype and literal:
        raise FeedError(f"Input {name!r} takes an array of {spec.dtype}, which cannot hold {reprlib.repr(value)}.")
    if array.dtype != spec.dtype:
        how = f"with numpy.asarray(value).astype('{spec.dtype}')" if on_host else "on the GPU first"
        raise FeedError(f"Input {name!r} has dtype {array.dtype}, but the model takes {spec.dtype}. Convert it {how}.")
    if spec.shape is not None and not spec.admits(array.shape):
        problem = f"Input {name!r} has shape {array.shape}, but the model takes {format_shape(spec.shape)}"
        if array.ndim != len(spec.shape):
            advice = "Add the batch axis with value[None]" if spec.admits((1, *array.shape)) else "Reshape it"
            raise FeedError(f"{problem}: rank {len(spec.shape)}, not {array.ndim}. {advice}.")
        axis = next(axis for axis, size in enumerate(spec.shape) if size not in (None, array.shape[axis]))
        raise FeedError(f"{problem}: axis {axis} must have size {spec.shape[axis]}, not {array.shape[axis]}.")
    return array


def _literal_fits(array: Array, dtype: np.dtype[Any]) -> bool:
    """Python's numbers and lists have no width of their own, so they take the input's if they fit."""
    if array.dtype.kind not in "iuf" or array.size == 0:
        return array.size == 0
    if dtype.kind == "f":
        return bool(np.abs(array[np.isfinite(array)]).max(initial=0) <= float(np.finfo(dtype).max))
    return array.dtype.kind in "iu" and dtype.kind in "iu" and np.array_equal(array.astype(dtype), array)
