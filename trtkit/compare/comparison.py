"""The verdict of a comparison."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from trtkit.compare.findings import Failure, OutputSummary, Picture
from trtkit.errors import ComparisonError
from trtkit.files import PathLike, as_path, report_suffix, write_text

_FORMATS = {".json": "json", ".html": "html", ".xml": "junit"}


@dataclass(frozen=True, repr=False)
class Comparison:
    """A comparison's result, true only if every output was judged and passed. Prints as a table and renders in Jupyter.

    Attributes:
        runners: Their names, the reference first.
        iterations: How many feeds were compared.
        failures: Each `Failure`.
        timings: By runner, the seconds that each feed took.
        outputs: A summary of each output of each candidate.
        pictures: For a detector, a few images with both sides' boxes, those that failed first.
    """

    runners: Sequence[str]
    iterations: int
    failures: Sequence[Failure]
    timings: Mapping[str, Sequence[float]]
    outputs: Sequence[OutputSummary] = field(default=(), compare=False)
    pictures: Sequence[Picture] = field(default=(), compare=False)

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        return _format("terminal").render(self)

    def _repr_html_(self) -> str:
        return _format("html").render_fragment(self)

    def to_json(self) -> str:
        """The whole result, as strict JSON."""
        return _format("json").render(self)

    def save(self, path: PathLike) -> None:
        """Write a report, chosen by the suffix: `.json`, `.html` (one self-contained page) or `.xml` (JUnit)."""
        path = as_path(path, "path")
        text = _format(report_format(path)).render(self)
        write_text(path, f"{text}\n")

    def raise_if_failed(self) -> None:
        """Raise `ComparisonError`, which is also an `AssertionError`."""
        __tracebackhide__ = True  # pytest then points at the caller
        if not self:
            raise ComparisonError(repr(self))


def report_format(path: Path) -> str:
    return _FORMATS[report_suffix(path, _FORMATS)]


def _format(name: str) -> ModuleType:
    """Imported on first use: most comparisons are only tested for truth."""
    return importlib.import_module(f"trtkit.compare.reports.{name}")
