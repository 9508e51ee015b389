"""Run the requests that Triton hands over together, so that a bad one fails alone."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from trtkit.errors import FeedError, RunError
from trtkit.tensors import Arrays

Infer = Callable[[Arrays], Arrays]
Answer = Arrays | Exception


def run_apart(infer: Infer, feeds: Sequence[Arrays]) -> list[Answer]:
    answers: list[Answer] = []
    for feed in feeds:
        try:
            answers.append(infer(feed))
        except Exception as error:
            answers.append(error)
    return answers


def run_joined(infer: Infer, feeds: Sequence[Arrays]) -> list[Answer]:
    """As one batch. Triton groups only requests whose rows have the same shapes."""
    if len(feeds) > 1:
        with contextlib.suppress(Exception):  # running them apart shows whose fault it is
            return list(_joined(infer, feeds))
    return run_apart(lambda feed: _checked(infer(feed), _rows(feed)), feeds)


def _joined(infer: Infer, feeds: Sequence[Arrays]) -> list[Arrays]:
    ends = np.cumsum([_rows(feed) for feed in feeds])
    outputs = _checked(infer({name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}), ends[-1])
    parts = {name: np.split(array, ends[:-1]) for name, array in outputs.items()}
    return [{name: part[index] for name, part in parts.items()} for index in range(len(feeds))]


def _rows(feed: Arrays) -> int:
    if len(counts := {len(array) for array in feed.values()}) != 1:
        raise FeedError(f"The inputs have batches of {sorted(counts)} rows. Give them all the same number.")
    return counts.pop()


def _checked(outputs: Arrays, rows: int) -> Arrays:
    for name, array in outputs.items():
        if array.shape[:1] != (rows,):
            raise RunError(
                f"For a batch of {rows}, output {name!r} has shape {array.shape}, so its first axis is not the batch. "
                "Export the model without max_batch_size."
            )
    return outputs
