"""What the builder process is asked and what it answers: a line of JSON, then raw bytes."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import IO, Any

Bounds = list[list[int]]  # min, opt and max


@dataclass(frozen=True)
class Request:
    """How to build the ONNX model that follows."""

    tf32: bool
    memory_follows_shapes: bool = False  # else the working memory is sized for the largest
    shapes: dict[str, Bounds] = field(default_factory=dict)
    values: dict[str, Bounds] = field(default_factory=dict)  # for the inputs that turn out to be shapes


@dataclass(frozen=True)
class Refusal:
    """Why there is no engine."""

    reason: str
    nodes: dict[str, str] = field(default_factory=dict)  # those that the parser named, each with its reason
    inputs: list[str] = field(default_factory=list)  # those that are shapes, but came with no values


def send(stream: IO[bytes], header: Any, payload: bytes | memoryview = b"") -> None:
    stream.write(json.dumps([header, len(payload)]).encode() + b"\n")
    stream.write(payload)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[Any, bytes]:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header, size = json.loads(line)
    payload = stream.read(size)
    if len(payload) != size:
        raise EOFError
    return header, payload
