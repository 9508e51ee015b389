"""Keep the kernels that TensorRT-RTX compiles, so that the next start skips seconds of work."""

from __future__ import annotations

from pathlib import Path

import xxhash

from trtkit.cache import Shelf
from trtkit.files import atomic_write
from trtkit.mapped import Blob, blocks

_SHELF = Shelf("kernels-v1", share=0.05)  # a digest of the content, then the content
_DIGEST_SIZE = 16


class KernelCache:
    """The file for one engine on one kind of GPU. A missing or damaged one only costs the time to compile."""

    def __init__(self, plan: Blob, gpu_name: str) -> None:
        key = xxhash.xxh3_128()
        for block in blocks(plan):
            key.update(block)
        key.update(gpu_name.encode())
        self.key = key.hexdigest()
        self._stored: bytes | None = None

    def read(self) -> bytes | None:
        try:
            entry = path.read_bytes() if (path := _SHELF.find(self.key)) else b""
        except OSError:
            return None
        digest, content = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
        if xxhash.xxh3_128_digest(content) != digest:
            return None
        self._stored = digest
        return content

    def write(self, content: bytes | memoryview) -> None:
        def write_entry(path: Path) -> None:
            with atomic_write(path) as file:
                file.writelines([digest, content])

        if (digest := xxhash.xxh3_128_digest(content)) != self._stored:
            self._stored = digest
            _SHELF.put(self.key, _DIGEST_SIZE + len(content), write_entry)
