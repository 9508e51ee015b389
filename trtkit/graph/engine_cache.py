"""Keep converted graphs on disk, under a key made of all that they came from."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from trtkit.cache import Shelf
from trtkit.errors import FileError
from trtkit.fingerprint import fingerprint, software
from trtkit.graph.archive import Saved, read_graph, write_graph
from trtkit.trt.library import TensorRT
from trtkit.trt.plugins import loaded_plugins

_SHELF = Shelf("engines-v1", share=0.95)
_log = logging.getLogger("trtkit")


def cache_key(library: TensorRT, *origin: object) -> str:
    tools = software(), library.package, library.version, library.target, list(map(Path, loaded_plugins()))
    return fingerprint(tools, *origin)


def find(key: str) -> Saved | None:
    if (path := _SHELF.find(key)) is None:
        return None
    try:
        saved = read_graph(path)
    except FileError as error:
        _log.warning("A cached conversion is damaged, and is done again. (%s)", error)
        return None
    _log.info("The engines come from the cache: %s", path)
    return saved


def store(key: str, saved: Saved) -> None:
    _SHELF.put(key, saved.size, partial(write_graph, saved))


def cached(library: TensorRT, origin: object, make: Callable[[], Saved], *, enabled: bool) -> Saved:
    if not enabled:
        return make()
    if (saved := find(key := cache_key(library, origin))) is None:
        store(key, saved := make())
    return saved
