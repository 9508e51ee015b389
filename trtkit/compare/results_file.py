"""The saved form of `RunResults`, laid out in docs/formats.md."""

from __future__ import annotations

import contextlib
import io
import json
import math
import re
import struct
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import xxhash

from trtkit._version import __version__
from trtkit.compare.kinds import kind_of
from trtkit.errors import FileError, brief
from trtkit.tensors import Array, Arrays, as_dtype

_FORMAT = 1
_OPENING = b"trtkit results "
_FRAME = struct.Struct("<QQ")  # the length and the digest of the JSON that follows
_END = struct.Struct("<Q")  # where the index begins
_BLOCK = 1 << 20  # stays in the processor's cache between reading and hashing


def _encode(name: str, array: Array) -> tuple[dict[str, Any], Array]:
    """The array's description, and its bytes."""
    entry: dict[str, Any] = {"name": name, "shape": array.shape}
    if array.dtype.kind in "OT":
        items = array.ravel().tolist()
        if strange := [item for item in items if not isinstance(item, str | bytes)]:
            raise FileError(f"Tensor {name!r} holds a {type(strange[0]).__name__}. Only numbers and text can be kept.")
        # Latin-1 gives each byte a character of its own.
        text = json.dumps([[item.decode("latin-1")] if isinstance(item, bytes) else item for item in items])
        entry["dtype"], array = "object", np.frombuffer(text.encode(), np.uint8)
    elif array.dtype.kind == "V" and kind_of(array) == "string":
        raise FileError(f"Tensor {name!r} has dtype {array.dtype}. Only numbers and text can be kept.")
    else:
        entry["dtype"] = array.dtype.name if array.dtype.isbuiltin == 2 else array.dtype.str  # 2: bfloat16 and the like
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return entry | {"bytes": content.size, "digest": xxhash.xxh3_64_hexdigest(content.data)}, content


def _decode(entry: dict[str, Any], content: Array) -> Array:
    if entry["dtype"] != "object":
        return content.view(as_dtype(entry["dtype"])).reshape(entry["shape"])  # NumPy refuses to view objects
    items = [item[0].encode("latin-1") if isinstance(item, list) else item for item in json.loads(content.tobytes())]
    return np.fromiter(items, object, len(items)).reshape(entry["shape"])


def feed_digest(feed: Arrays) -> str | None:
    try:
        return xxhash.xxh3_64_hexdigest(json.dumps([_encode(name, feed[name])[0] for name in sorted(feed)]).encode())
    except FileError:
        return None  # a FunctionRunner may be fed any object


class ResultsWriter:
    """Writes each result as it comes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._starts = file, list[int]()
        self._write(b"%s%d\n" % (_OPENING, _FORMAT))

    def add(self, outputs: Arrays, feed: str | None) -> None:
        encoded = [_encode(name, array) for name, array in outputs.items()]
        self._starts.append(self._frame({"feed": feed, "outputs": [entry for entry, _ in encoded]}))
        for _, content in encoded:
            self._write(content.data)

    def finish(self, facts: dict[str, Any]) -> None:
        self._write(_END.pack(self._frame({"trtkit": __version__, "starts": self._starts, **facts})))

    def _frame(self, value: object) -> int:
        start, text = self._file.tell(), json.dumps(value, default=np.generic.item).encode()
        self._write(_FRAME.pack(len(text), xxhash.xxh3_64_intdigest(text)) + text)
        return start

    def _write(self, content: bytes | memoryview) -> None:
        try:
            for start in range(0, len(content), _BLOCK):  # a spooled file would first take all of it into memory
                self._file.write(content[start : start + _BLOCK])
        except OSError as error:
            problem = f"Cannot keep results in {tempfile.gettempdir()}: {error.strerror}"
            raise FileError(f"{problem}. Set TMPDIR to a folder with free space.") from error


class ResultsReader:
    """Reads the index at once, and a result when asked. `damaged` words the error for a cause."""

    def __init__(self, file: IO[bytes], damaged: Callable[[str], FileError]) -> None:
        self._file, self._damaged, self._lock = file, damaged, threading.Lock()
        with self.checking():
            self.size = file.seek(0, io.SEEK_END)
            file.seek(0)
            if not (opening := re.fullmatch(_OPENING + rb"([1-9]\d*)\n", file.readline(64))):
                raise ValueError("it does not begin as they do")
            if (version := int(opening[1])) > _FORMAT:
                raise FileError(
                    f"These results have format {version}, from a newer trtkit than {__version__}. Upgrade trtkit."
                )
            file.seek(-_END.size, io.SEEK_END)
            self.facts = self._frame(*_END.unpack(file.read()))
            self._starts = list(self.facts.pop("starts"))

    def __len__(self) -> int:
        return len(self._starts)

    def read(self, index: int) -> Arrays:
        with self.checking():
            entries = self._frame(self._starts[index])["outputs"]
            return {entry["name"]: _decode(entry, self._content(entry)) for entry in entries}

    def feed_digest(self, index: int) -> str | None:
        with self.checking():
            return self._frame(self._starts[index])["feed"]

    def blocks(self) -> Iterator[memoryview]:
        """The whole file. Each block lasts until the next is taken."""
        buffer = memoryview(bytearray(min(_BLOCK, self.size)))
        for start in range(0, self.size, _BLOCK):
            block = buffer[: self.size - start]
            with self.checking():
                self._file.seek(start)
                if self._file.readinto(block) < len(block):  # type: ignore[attr-defined]
                    raise ValueError("its end is missing")
            yield block

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Hold the file, and report what goes wrong as damage."""
        try:
            with self._lock:
                yield
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError, struct.error) as error:
            raise self._damaged(brief(error, 200)) from error

    def _frame(self, start: int) -> Any:
        self._file.seek(min(start, self.size))
        if len(head := self._file.read(_FRAME.size)) < _FRAME.size:
            raise ValueError("its end is missing")
        length, digest = _FRAME.unpack(head)
        if xxhash.xxh3_64_intdigest(text := self._file.read(self._available(length))) != digest:
            raise ValueError("its index fails its checksum")
        return json.loads(text)

    def _content(self, entry: dict[str, Any]) -> Array:
        content, digest = np.empty(self._available(entry["bytes"]), np.uint8), xxhash.xxh3_64()
        for block in range(math.ceil(content.size / _BLOCK)):
            view = content.data[block * _BLOCK : (block + 1) * _BLOCK]
            digest.update(view[: self._file.readinto(view)])  # type: ignore[attr-defined]
        if digest.hexdigest() != entry["digest"]:
            raise ValueError(f"output {entry['name']!r} fails its checksum")
        return content

    def _available(self, length: int) -> int:
        if length > self.size - self._file.tell():
            raise ValueError("its end is missing")
        return length
