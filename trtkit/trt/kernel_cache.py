"""Keep the kernels that TensorRT-RTX compiles, so that the next start skips seconds of work."""

from __future__ import annotations

import contextlib
import logging
import os
from pathlib import Path

import platformdirs
import xxhash

from trtkit.errors import FileError
from trtkit.files import atomic_write

_FORMAT = 1  # a digest of the content, then the content
_DIGEST_SIZE = 16
_MOST_BYTES = 1 << 30
_log = logging.getLogger("trtkit")


def cache_folder() -> Path:
    return Path(os.environ.get("TRTKIT_CACHE_DIR") or platformdirs.user_cache_dir("trtkit")).expanduser()


class KernelCache:
    """The file for one engine on one kind of GPU. A missing or damaged one only costs the time to compile."""

    def __init__(self, plan: bytes, gpu_name: str) -> None:
        key = xxhash.xxh3_128(plan)
        key.update(gpu_name.encode())
        self._path = cache_folder() / f"kernels-v{_FORMAT}" / key.hexdigest()
        self._stored: bytes | None = None

    def read(self) -> bytes | None:
        try:
            entry = self._path.read_bytes()
        except OSError:
            return None
        digest, content = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
        if xxhash.xxh3_128_digest(content) != digest:
            return None
        self._stored = digest
        with contextlib.suppress(OSError):
            os.utime(self._path)
        return content

    def write(self, content: bytes | memoryview) -> None:
        if (digest := xxhash.xxh3_128_digest(content)) == self._stored:
            return
        self._stored = digest
        try:
            # The kernels are native code, so nobody else may put any there.
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_write(self._path) as file:
                file.write(digest)
                file.write(content)
        except (OSError, FileError) as error:
            _log.warning("Kernels will be compiled again at the next start. Set TRTKIT_CACHE_DIR. (%s)", error)
        else:
            _evict_oldest(self._path.parent)


def _evict_oldest(folder: Path) -> None:
    with contextlib.suppress(OSError):  # another process may be evicting too
        total = 0
        for file in sorted(folder.iterdir(), key=lambda file: -file.stat().st_mtime):
            total += file.stat().st_size
            if total > _MOST_BYTES:
                file.unlink()
