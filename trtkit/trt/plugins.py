"""Shared libraries of TensorRT plugins. Once loaded, they stay for the life of the process."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterable

from trtkit.errors import FileError, brief
from trtkit.trt.library import TensorRT

_loaded: dict[str, ctypes.CDLL] = {}
_lock = threading.Lock()


def loaded_plugins() -> tuple[str, ...]:
    """Their full paths, in the order of loading."""
    return tuple(_loaded)


def load_plugins(library: TensorRT, paths: Iterable[str]) -> None:
    with _lock:
        for path in paths:
            if path not in _loaded:
                _loaded[path] = _load(library, path)


def _load(library: TensorRT, path: str) -> ctypes.CDLL:
    try:
        handle = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)  # older plugins register themselves as they load
    except OSError as error:
        raise FileError(
            f"Cannot load the plugins {path!r}: {brief(error)}. Build it for {library.package} {library.version}."
        ) from error
    lists_its_plugins = any(hasattr(handle, symbol) for symbol in ("getCreators", "getPluginCreators"))
    if lists_its_plugins and not library.api.get_plugin_registry().load_library(path):
        raise FileError(f"{library.package} {library.version} refuses the plugins in {path!r}. Build them for it.")
    return handle
