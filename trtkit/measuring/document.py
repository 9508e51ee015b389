"""What the results of a benchmark and of a profile have in common."""

from __future__ import annotations

import abc
import json
import math
from typing import Any

from trtkit.files import PathLike, as_path, report_suffix, write_text

_FORMAT = 1
_BAR = 20


class Document(abc.ABC):
    @abc.abstractmethod
    def _fields(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _html(self, whole_page: bool) -> str: ...

    def to_json(self) -> str:
        """The figures as JSON, with times in seconds."""
        return json.dumps({"format": _FORMAT, **self._fields()}, indent=2, allow_nan=False)

    def save(self, path: PathLike) -> None:
        """Write a report, chosen by the suffix: `.json`, or `.html` (one self-contained page)."""
        path = as_path(path, "path")
        is_page = report_suffix(path, (".json", ".html")) == ".html"
        text = self._html(whole_page=True) if is_page else self.to_json()
        write_text(path, f"{text}\n")

    def _repr_html_(self) -> str:
        return self._html(whole_page=False)


def figure(value: float) -> str:
    """Three digits or more, and never an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def ms(seconds: float) -> str:
    return figure(seconds * 1e3)


def text_bar(share: float, mark: str = "#") -> str:
    return mark * round(share * _BAR)
