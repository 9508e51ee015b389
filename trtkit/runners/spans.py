"""Where the time of one call went."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Span(NamedTuple):
    """A stretch of one call. A call's spans do not overlap, but for a segment's layers, which lie within its `run`."""

    segment: int  # its place in `report.segments`
    kind: Literal["copy in", "run", "layer", "copy out"]
    name: str  # a layer's, as its back end calls it; else empty
    seconds: float
