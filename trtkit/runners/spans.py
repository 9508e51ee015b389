"""Where the time of one call went."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from trtkit.graph.report import Report
from trtkit.trt.terms import Part


class Span(NamedTuple):
    """A stretch of one call. A call's spans do not overlap, but for a segment's layers, which lie within its `run`."""

    segment: int  # its place in `report.segments`
    kind: Part
    name: str  # a layer's, as its back end calls it; else empty
    seconds: float


class Trace:
    """Collects the spans of one call."""

    def begin(self, report: Report) -> None:
        """Again, if the call starts over with engines for other shapes."""
        self.report = report
        self.spans: list[Span] = []

    def noter(self, segment: int) -> Callable[[Part, str, float], None]:
        return lambda kind, name, seconds: self.spans.append(Span(segment, kind, name, seconds))
