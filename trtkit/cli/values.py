"""Read what follows a flag."""

from __future__ import annotations

import json
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any

from trtkit.cli.script import api

_SIZES = re.compile(r"\s*[,x×X]\s*")  # noqa: RUF001
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def named(
    read: Callable[[str], Any], example: str, *, optional: bool = False
) -> Callable[[str], tuple[str | None, Any]]:
    """A reader of `NAME=VALUE`. The name may hold any character."""

    def read_named(text: str) -> tuple[str | None, Any]:
        name, _, value = text.rpartition("=")
        try:
            if name or optional:
                return name or None, read(value)
        except ValueError:
            pass
        raise ArgumentTypeError(f"cannot read {text!r}. Write it as in {example}")

    return read_named


def shape(text: str) -> tuple[int, ...]:
    sizes = _unbracketed(text)
    return tuple(map(int, _SIZES.split(sizes))) if sizes else ()


def shape_or_range(text: str) -> Any:
    corners = list(map(shape, text.split(":")))
    if len(corners) not in (1, 3):
        raise ValueError(text)
    return corners[0] if len(corners) == 1 else api.ShapeRange(*corners)


def open_shape(text: str) -> tuple[int | str | None, ...]:
    """A size may also be `?`, -1 or a name. Since a name may hold an x, commas are preferred."""
    if not (inner := _unbracketed(text)):
        return ()
    sizes = [size.strip() for size in (inner.split(",") if "," in inner else _SIZES.split(inner))]
    if not all(re.fullmatch(r"\d+|-1|\?|[^\W\d]\w*", size) for size in sizes):
        raise ValueError(text)
    return tuple(None if size in ("?", "-1", "None") else int(size) if size.isdecimal() else size for size in sizes)


def numbers(text: str) -> list[str]:
    """Each number of a list that is written as a shape is. Any other word has none."""
    words = _SIZES.split(_unbracketed(text))
    return words if all(map(_NUMBER.fullmatch, words)) else []


def bounds(text: str) -> tuple[Any, Any]:
    low, high = (int(end) if re.fullmatch(r"\s*-?\d+\s*", end) else float(end) for end in re.split("[:,]", text))
    return low, high


def literal(text: str) -> Any:
    """JSON, in which Python's True and False will do."""
    return json.loads({"True": "true", "False": "false"}.get(text, text))


def _unbracketed(text: str) -> str:
    return text.strip().strip("[]()").strip().removesuffix(",")
