"""What the builder process is asked and what it answers: a line of JSON, then raw bytes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from trtkit.mapped import BLOCK, blocks

WORKER_FAILED = 77  # its exit status for a cause that is not the model, such as a full disk

Bounds = list[list[int]]  # min, opt and max
Places = dict[str, tuple[int, int]]  # where each external weight begins, and its size


@dataclass(frozen=True)
class Request:
    """How to build the ONNX model that follows."""

    tf32: bool
    memory_follows_shapes: bool = False  # else the working memory is sized for the largest
    shapes: dict[str, Bounds] = field(default_factory=dict)
    values: dict[str, Bounds] = field(default_factory=dict)  # for the inputs that turn out to be shapes
    parse_only: bool = False  # an empty plan then says that TensorRT's parser takes the model


@dataclass(frozen=True)
class Refusal:
    """Why there is no engine."""

    reason: str
    nodes: dict[str, str] = field(default_factory=dict)  # those that the parser named, each with its reason
    inputs: list[str] = field(default_factory=list)  # those that are shapes, but came with no values
    hung: bool = False


def send(stream: IO[bytes], header: Any, payload: Any = b"") -> None:
    stream.write(json.dumps([header, len(payload)]).encode() + b"\n")
    stream.writelines(blocks(payload))
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[Any, bytes]:
    header, size = _header(stream)
    return header, _exactly(stream, size)


def receive_in_blocks(stream: IO[bytes]) -> tuple[Any, Iterator[bytes]]:
    header, size = _header(stream)
    return header, (_exactly(stream, min(BLOCK, size - start)) for start in range(0, size, BLOCK))


def _header(stream: IO[bytes]) -> list[Any]:
    if not (line := stream.readline()).endswith(b"\n"):
        raise EOFError
    return json.loads(line)


def _exactly(stream: IO[bytes], size: int) -> bytes:
    if len(payload := stream.read(size)) != size:
        raise EOFError
    return payload
