"""Data as Keras's `fit` takes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from trtkit.data import iterate_feeds
from trtkit.optional import is_tf_dataset
from trtkit.tensors import TensorSpec
from trtkit.tf.runtime import tf

_BATCH = 32


def _samples(data: Any) -> Any:
    """`x`, if the data is `x`, `(x, y)` or `(x, y, weight)` made of arrays."""
    x = data[0] if isinstance(data, tuple) and data else data
    parts = list(x.values()) if isinstance(x, Mapping) else x if isinstance(x, list | tuple) else [x]
    return x if parts and all(hasattr(part, "dtype") and part.shape for part in parts) else None


def signature_of(data: Any) -> Any:
    """For a model that does not state its inputs; `None` if the data does not either."""
    if is_tf_dataset(data):
        x = data.element_spec[0] if isinstance(data.element_spec, tuple) else data.element_spec
    elif (x := _samples(data)) is None:
        return None

    def spec(value: Any) -> Any:
        dtype = tf.as_dtype(value.dtype)
        return tf.TensorSpec([None, *value.shape[1:]], tf.float32 if dtype == tf.float64 else dtype)

    return [tf.nest.map_structure(spec, x)]


def as_feeds(data: Any, inputs: Mapping[str, TensorSpec]) -> Any:
    """Arrays are cut into batches, and numbers take their input's dtype. Other kinds of data stay as they are."""
    if is_tf_dataset(data):
        return _Cast(data, inputs)
    if (x := _samples(data)) is None:
        return data
    if isinstance(x, list) and len(inputs) == 1:  # several batches
        return _Cast(x, inputs)
    x = tf.nest.map_structure(np.asarray, x)
    size = next((spec.shape[0] for spec in inputs.values() if spec.shape and spec.shape[0]), _BATCH)
    starts = range(0, len(tf.nest.flatten(x)[0]), size)
    return _Cast([(tf.nest.map_structure(lambda part, at=at: part[at : at + size], x),) for at in starts], inputs)


class _Cast:
    def __init__(self, data: Any, inputs: Mapping[str, TensorSpec]) -> None:
        self._data, self._inputs = data, inputs

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for feed in iterate_feeds(self._data, self._inputs):
            yield {name: self._cast(name, value) for name, value in feed.items()}

    def _cast(self, name: str, value: Any) -> Any:
        is_number = name in self._inputs and np.asarray(value).dtype.kind in "biuf"
        return np.asarray(value, self._inputs[name].dtype) if is_number else value
