"""Turn whatever is passed as `data` into feeds."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtkit.data.images import ImageFolder
from trtkit.data.inputs import Inputs, Planned, only_input
from trtkit.data.loader import DataLoader
from trtkit.data.paths import count_paths, read_paths
from trtkit.errors import FeedError, OptionError, TrtkitError
from trtkit.feeds import Feed
from trtkit.files import PathLike, as_path
from trtkit.optional import is_tf_dataset
from trtkit.tensors import by_public_name
from trtkit.watch import watch_path

Data = Feed | PathLike | ImageFolder | Iterable[Any]

_INFINITE = -1  # tf.data.INFINITE_CARDINALITY; an unknown one is -2


def check_data(data: Any) -> None:
    """Raise if `data` is the wrong kind of thing. Nothing is read."""
    if _is_path(data):
        as_path(data, "data")
    elif is_tf_dataset(data):
        if int(data.cardinality()) == _INFINITE:
            raise OptionError("data is a tf.data.Dataset that repeats without end. Pass dataset.take(n).")
    elif isinstance(data, bytes) or hasattr(data, "dtype") or not isinstance(data, Iterable | ImageFolder):
        raise OptionError(
            "data must be a list or other iterable of feeds, a tf.data.Dataset, a DataLoader or a path, "
            f"not {type(data).__name__}. A feed is a dict of arrays by input name."
        )


def iterate_feeds(data: Data, inputs: Inputs, planned: Planned | None = None) -> Iterator[dict[str, Any]]:
    """The feeds in `data`, one at a time. There must be at least one; a single feed counts as a list of one.

    Args:
        inputs: The model's. They are empty if no runner declares any.
        planned: The shapes that a converted graph was built for.
    """
    check_data(data)
    empty = True
    for feed in _feeds(data, inputs, planned):
        empty = False
        yield feed
    if empty:
        raise FeedError("data is empty. Give at least one feed; a generator can be read only once.")


def count_feeds(data: Any, inputs: Inputs | None = None, planned: Planned | None = None) -> int | None:
    """How many feeds there are, where that is cheap to tell. Images, `.npy` files and edge cases need `inputs`."""
    try:
        if isinstance(data, DataLoader):
            unknown = data.edge_cases and inputs is None and data.inputs is None
            return None if unknown else len(data.for_inputs(inputs or {}, planned))
        if isinstance(data, ImageFolder):
            return None if inputs is None else data.count(inputs, planned)
        if is_tf_dataset(data):
            return count if (count := int(data.cardinality())) >= 0 else None
        items = _items(data)
        if isinstance(items, list | tuple | set) and any(map(_is_path, items)):
            return count_paths(_as_paths(items), inputs or {}, planned or {})
        return len(items)
    except (TrtkitError, TypeError, NotImplementedError):  # it has no length, or reading it will say what is wrong
        return None


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _items(data: Any) -> Any:
    return [data] if isinstance(data, Mapping) or _is_path(data) else data


def _as_paths(items: Iterable[Any]) -> Iterator[Path]:
    return (as_path(item, "Each path in data") for item in items)


def _watched(paths: Iterable[Path]) -> list[Path]:
    paths = list(paths)
    for path in paths:
        watch_path(path)
    return paths


def _feeds(data: Any, inputs: Inputs, planned: Planned | None) -> Iterator[dict[str, Any]]:
    if isinstance(data, DataLoader):
        yield from data.for_inputs(inputs, planned)
    elif isinstance(data, ImageFolder):
        _watched(data.paths())
        yield from data.feeds(inputs, planned)
    elif is_tf_dataset(data):
        yield from (_as_feed(element, inputs) for element in data.as_numpy_iterator())
    else:
        for are_paths, items in itertools.groupby(_items(data), _is_path):
            if are_paths:
                yield from read_paths(_watched(_as_paths(items)), inputs, planned or {})
            else:
                yield from (_as_feed(item, inputs) for item in items)


def _as_feed(element: Any, inputs: Inputs) -> dict[str, Any]:
    """An element as Keras's `fit` takes it: `x`, `(x, y)` or `(x, y, weight)`."""
    if isinstance(element, tuple) and 1 <= len(element) <= 3:
        element = element[0]
        if isinstance(element, Sequence) and len(element) == len(inputs) and all(map(_is_tensor, element)):
            return dict(zip(inputs, element, strict=True))
    if _is_tensor(element):
        return {only_input(inputs, "An array in data", "Give each feed as a dict by input name"): element}
    return by_public_name(element, "Each feed in data", FeedError)


def _is_tensor(value: object) -> bool:
    return hasattr(value, "dtype") or isinstance(value, bytes)  # tf.data gives a lone string as bytes
