"""The members of a zip file, written and read without copies of large ones."""

from __future__ import annotations

import os
import struct
import zipfile
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from trtkit.files import atomic_write
from trtkit.mapped import blocks, spill
from trtkit.tensors import Array

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field
_FIXED_DATE = (1980, 1, 1, 0, 0, 0)
_PIECE = 1 << 20
_READERS = 4
_MOST_READ = 2**31 - 4096  # in one call of the system


def write_members(members: Mapping[str, Any], path: Path) -> None:
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name, _FIXED_DATE)
            entry.file_size = len(content)  # which tells it whether to use 64-bit sizes
            with archive.open(entry, "w") as member:
                member.writelines(blocks(content))


class Members:
    """Each is checked against its checksum as it is read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._archive = file, zipfile.ZipFile(file)
        self._read: dict[str, bytes] = {}
        # trtkit stores its members as they are, so this only stops a file built to fill the memory.
        self._size = file.seek(0, 2)
        if sum(member.file_size for member in self._archive.infolist()) > 100 * self._size:
            raise ValueError("it unpacks to over 100 times its size")

    def read_ahead(self) -> None:
        """Read every member now, on several cores."""
        names = self._archive.namelist()
        with ThreadPoolExecutor(_READERS) as pool:
            self._read = dict(zip(names, pool.map(self.read, names), strict=True))

    def read(self, name: str) -> bytes:
        if name in self._read:
            return self._read[name]
        entry = self._archive.getinfo(name)
        if entry.compress_type != zipfile.ZIP_STORED:
            return self._archive.read(name)
        # zipfile would hold a large member twice.
        header = os.pread(self._file.fileno(), _LOCAL_HEADER.size, entry.header_offset)
        start = entry.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header))
        end = min(start + entry.file_size, self._size)
        parts = (os.pread(self._file.fileno(), min(end - at, _MOST_READ), at) for at in range(start, end, _MOST_READ))
        if zlib.crc32(content := b"".join(parts)) != entry.CRC:
            raise ValueError(f"{name} fails its checksum")
        return content

    def mapped(self, name: str) -> Array:
        """A private copy, so that the file may change or go."""
        with self._archive.open(name) as member:
            return spill(iter(lambda: member.read(_PIECE), b""))
