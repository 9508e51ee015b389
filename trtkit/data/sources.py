"""Turn whatever is passed as `data` into feeds."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trtkit.data.loader import DataLoader
from trtkit.errors import FeedError, OptionError
from trtkit.feeds import Feed
from trtkit.files import PathLike
from trtkit.tensors import ShapeRange, TensorSpec, by_public_name

Data = Feed | PathLike | Iterable[Any]


def check_data(data: object) -> None:
    if isinstance(data, str | bytes | os.PathLike | np.ndarray) or not isinstance(data, Iterable):
        raise OptionError(
            f"data must be a list or other iterable of feeds, or a DataLoader, not {type(data).__name__}. "
            "A feed is a dict of arrays by input name."
        )


def count_feeds(data: object) -> int | None:
    return 1 if isinstance(data, Mapping) else len(data) if isinstance(data, list | tuple | DataLoader) else None


def iterate_feeds(
    data: Data, inputs: Mapping[str, TensorSpec], planned: Mapping[str, Sequence[ShapeRange]] | None = None
) -> Iterator[dict[str, Any]]:
    check_data(data)
    if isinstance(data, DataLoader):
        data = data.for_inputs(inputs)
    empty = True
    for feed in [data] if isinstance(data, Mapping) else data:  # type: ignore[union-attr]
        empty = False
        yield by_public_name(feed, "Each feed in data", FeedError)
    if empty:
        raise FeedError("data is empty. Give at least one feed; a generator can be read only once.")
