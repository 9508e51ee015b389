"""The facts of data and of saved results. Their arrays are read one feed at a time."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trtkit import recognition
from trtkit.compare.reports.wording import dtype_name
from trtkit.compare.results import RunResults
from trtkit.data import iterate_feeds
from trtkit.data.array_files import reading
from trtkit.data.folders import suffix_of
from trtkit.data.paths import DATA_SUFFIXES, data_files
from trtkit.data.pixels import IMAGE_SUFFIXES, opened
from trtkit.errors import FileError
from trtkit.inspecting.models import Facts
from trtkit.loaders.recognising import LOADERS
from trtkit.tensors import Array, Arrays

_BLOCK = 1 << 20
_UNNAMED = "(unnamed)"


def is_data(path: Path) -> bool:
    """What `data=` would read, unless its content is that of a model or of results."""
    with contextlib.suppress(OSError, FileError):
        if (kind := recognition.kind_of(path)) not in (*LOADERS, recognition.RUN_RESULTS):
            if path.is_dir():  # a SavedModel's neighbours are not what is asked about
                return not any(path.glob("*/saved_model.pb*")) and bool(data_files(path))
            return kind == recognition.ARRAYS or suffix_of(path.name) in DATA_SUFFIXES
    return False


def of_data(path: Path) -> Facts:
    found = data_files(path)
    facts = {"files": len(found), "models_beside_it": recognition.models_in(path) if path.is_dir() else []}
    if suffix_of(found[0]) not in IMAGE_SUFFIXES:
        return {**facts, **_summary(feed for file in found for feed in _feeds_in(file))}
    counts: collections.Counter[tuple[str | None, str, int, int]] = collections.Counter()
    for file in found:
        with opened(file) as image:
            counts[image.format, image.mode, image.height, image.width] += 1
    keys = ("type", "mode", "height", "width", "count")
    rows = [dict(zip(keys, (*kind, count), strict=True)) for kind, count in counts.most_common()]
    return {**facts, "images": rows}


def of_results(path: Path) -> Facts:
    results = RunResults.load(path)
    return {"runner": results.runner, "precision": results.precision, **_summary(results)}


def _feeds_in(file: str) -> Iterator[Arrays]:
    if suffix_of(file) != ".npy":
        return iterate_feeds(file, {})
    with reading(file, "numpy.save"):  # only a model could say how it splits into feeds
        return iter([{_UNNAMED: np.lib.format.open_memmap(file, mode="r")}])


@dataclass
class _Seen:
    shapes: set[tuple[int, ...]] = field(default_factory=set)
    least: float = math.inf
    most: float = -math.inf
    total: float = 0
    finite: int = 0
    not_finite: int = 0

    def add(self, array: Array) -> None:
        self.shapes.add(array.shape)
        flat = array.ravel("K") if np.can_cast(array.dtype, np.float64) else np.empty(0)
        for start in range(0, flat.size, _BLOCK):
            block = flat[start : start + _BLOCK].astype(np.float64)
            finite = block[np.isfinite(block)]
            self.least, self.most = float(finite.min(initial=self.least)), float(finite.max(initial=self.most))
            with np.errstate(all="ignore"):
                self.total += float(finite.sum())
            self.finite, self.not_finite = self.finite + finite.size, self.not_finite + block.size - finite.size

    def row(self) -> Facts:
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*self.shapes, strict=True)]
        figures = {"min": self.least, "max": self.most, "mean": self.total / self.finite if self.finite else math.nan}
        known = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        return {"shape": shape, **known, "not_finite": self.not_finite}


def _summary(feeds: Iterable[Arrays]) -> Facts:
    """A row for each name, type and rank. A size that varies is `None`."""
    seen: dict[tuple[str, str, int], _Seen] = collections.defaultdict(_Seen)
    count = 0
    for feed in feeds:
        count += 1
        for name, value in feed.items():
            array = np.asarray(value)
            seen[name, dtype_name(array.dtype), array.ndim].add(array)
    return {
        "feeds": count,
        "arrays": [{"name": name, "dtype": dtype, **s.row()} for (name, dtype, _), s in seen.items()],
    }
