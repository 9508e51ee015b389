"""Feeds from files and folders, by their suffix."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from trtkit.data.array_files import count_npy, read_npy, read_npz
from trtkit.data.folders import files_at, suffix_of, unreadable
from trtkit.data.images import ImageFolder
from trtkit.data.inputs import Inputs, Planned
from trtkit.data.json_files import read_json, read_json_lines
from trtkit.data.pixels import IMAGE_SUFFIXES
from trtkit.errors import FeedError
from trtkit.feeds import FeedChecker
from trtkit.tensors import Arrays

_READERS = {
    ".npz": read_npz,
    ".npy": read_npy,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
}
DATA_SUFFIXES = IMAGE_SUFFIXES | _READERS.keys()
_KINDS = "Data comes from images, and from .npz, .npy, .json and .jsonl files"


def read_paths(paths: Iterable[Path], inputs: Inputs, planned: Planned) -> Iterator[Arrays]:
    for are_images, files in _runs(paths):
        if are_images:
            yield from ImageFolder(files[0]).feeds(inputs, planned, files)
        else:
            for file in files:
                yield from _read(file, inputs, planned)


def count_paths(paths: Iterable[Path], inputs: Inputs, planned: Planned) -> int | None:
    count = 0
    for are_images, files in _runs(paths):
        if are_images:
            count += ImageFolder(files[0]).count(inputs, planned, files)
        elif all(suffix_of(file) in (".npz", ".npy") for file in files):
            count += sum(count_npy(file, inputs, planned) if suffix_of(file) == ".npy" else 1 for file in files)
        else:
            return None  # only parsing would tell
    return count


def _runs(paths: Iterable[Path]) -> Iterator[tuple[bool, list[str]]]:
    """Images that follow one another stay together, since they may share a batch."""
    files = itertools.chain.from_iterable(map(data_files, paths))
    return ((are_images, list(run)) for are_images, run in itertools.groupby(files, _is_image))


def _is_image(file: str) -> bool:
    return suffix_of(file) in IMAGE_SUFFIXES


def data_files(path: Path) -> list[str]:
    files = files_at(path, DATA_SUFFIXES)
    if not files or suffix_of(files[0]) not in DATA_SUFFIXES:
        raise unreadable(path, "its suffix is not known" if files else "the folder holds no data", _KINDS)
    images = list(filter(_is_image, files))
    # JSON beside images is their annotation. Arrays could be their labels, or the real data beside its previews.
    if images and (array := next((file for file in files if suffix_of(file) in (".npz", ".npy")), None)):
        cause = f"it holds both images, such as {images[0]!r}, and arrays, such as {array!r}"
        raise unreadable(path, cause, "Pass ImageFolder(path) for the images, or a list of the array files")
    return images or files


def _read(file: str, inputs: Inputs, planned: Planned) -> Iterator[Arrays]:
    """Feeds are checked here, where an error can name the file."""
    check = FeedChecker(inputs)
    feed = None
    try:
        for feed in _READERS[suffix_of(file)](file, inputs, planned):
            yield check(feed) if inputs else feed
    except FeedError as error:
        raise FeedError(f"In {file!r}: {error}") from error
    if not feed:
        raise unreadable(file, "it holds no feed", "Write at least one, or move the file away")
