"""Feeds from JSON, whose nested lists take the inputs' dtypes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtkit.data.folders import unreadable
from trtkit.data.inputs import Inputs, Planned, from_literal, only_input
from trtkit.errors import FeedError
from trtkit.tensors import Arrays, by_public_name

_NAME_THEM = 'Write each feed as an object, such as {"x": [[1, 2]]}'


def read_json(file: str, inputs: Inputs, planned: Planned) -> Iterator[Arrays]:
    try:
        content = json.loads(Path(file).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise unreadable(file, error, "Save it as JSON in UTF-8, or name it .jsonl if each line is a feed") from error
    if isinstance(content, list) and all(isinstance(item, dict) for item in content[:1]):
        for index, item in enumerate(content):
            yield _feed(item, inputs, f"Feed {index}: ")
    else:
        yield _feed(content, inputs, "")


def read_json_lines(file: str, inputs: Inputs, planned: Planned) -> Iterator[Arrays]:
    for number, content in _parsed_lines(file):
        yield _feed(content, inputs, f"Line {number}: ")


def _parsed_lines(file: str) -> Iterator[tuple[int, Any]]:
    advice = "Write one feed on each line, as JSON in UTF-8"
    try:
        with Path(file).open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                if not line.isspace():
                    yield number, json.loads(line)
    except json.JSONDecodeError as error:
        raise unreadable(file, f"{error.msg}: line {number} column {error.pos + 1}", advice) from error
    except (OSError, ValueError, RecursionError) as error:
        raise unreadable(file, error, advice) from error


def _feed(content: Any, inputs: Inputs, where: str) -> Arrays:
    try:
        if not isinstance(content, dict):
            content = {only_input(inputs, "A bare value", _NAME_THEM): content}
        values = by_public_name(content, "The feed", FeedError)
        return {name: from_literal(name, value, inputs.get(name)) for name, value in values.items()}
    except FeedError as error:
        raise FeedError(f"{where}{error}") from error
