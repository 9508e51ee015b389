"""The members of a zip file, written and read without copies of large ones."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from trtkit.files import atomic_write
from trtkit.mapped import blocks, spill
from trtkit.tensors import Array

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field
_FIXED_DATE = (1980, 1, 1, 0, 0, 0)
_PIECE = 1 << 20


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
        # trtkit stores its members as they are, so this only stops a file built to fill the memory.
        self._size = file.seek(0, 2)
        if sum(member.file_size for member in self._archive.infolist()) > 100 * self._size:
            raise ValueError("it unpacks to over 100 times its size")

    def read(self, name: str) -> bytes:
        entry = self._archive.getinfo(name)
        if entry.compress_type != zipfile.ZIP_STORED:
            return self._archive.read(name)
        # zipfile would hold a large member twice.
        self._file.seek(entry.header_offset)
        self._file.seek(sum(_LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))), 1)
        if zlib.crc32(content := self._file.read(min(entry.file_size, self._size))) != entry.CRC:
            raise ValueError(f"{name} fails its checksum")
        return content

    def mapped(self, name: str) -> Array:
        """A private copy, so that the file may change or go."""
        with self._archive.open(name) as member:
            return spill(iter(lambda: member.read(_PIECE), b""))
