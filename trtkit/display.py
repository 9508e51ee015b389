"""Words and tables that reports share."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any, NamedTuple

_LONGEST_NAME = 160


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]

    def draw(self) -> str:
        """As plain ASCII rules around the cells, for a terminal or a log."""
        from rich import box, console, table

        drawn = table.Table(*(table.Column(title, overflow="fold") for title in self.header), box=box.ASCII2)
        for row in self.rows:
            drawn.add_row(*map(printable, row))
        text = io.StringIO()
        plain = console.Console(file=text, width=110, markup=False, emoji=False, color_system=None, force_jupyter=False)
        plain.print(drawn)
        return text.getvalue().rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """A name from a model must not steer the terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def clipped(text: str, limit: int = _LONGEST_NAME) -> str:
    """Printable and bounded. The middle goes, since names in one model tend to differ at their ends."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}...{text[-limit // 2 :]}"
    return printable(text)


def numbered(names: list[str]) -> list[str]:
    """Each name that stands twice gets its place in the list."""
    while len(set(names)) < len(names):
        names = [f"{name} #{index + 1}" if names.count(name) > 1 else name for index, name in enumerate(names)]
    return names


def as_python(value: object, leaf: Callable[[Any], str]) -> str:
    """Dicts, lists and tuples as they are written, around what `leaf` gives for anything else."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_python(k, leaf)}: {as_python(v, leaf)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(as_python(item, leaf) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return leaf(value)
