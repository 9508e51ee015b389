"""Where the time of a call goes, as text, as a chart and as JSON."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from trtkit.display import Table, clipped, counted, printable
from trtkit.measuring.document import Document, ms, text_bar
from trtkit.measuring.segment_time import SegmentTime, slowest_layers

_MOST_SEGMENTS, _MOST_LAYERS, _LONGEST_NAME = 20, 12, 44


@dataclass(frozen=True, repr=False)
class Profile(Document):
    """Prints as tables with bars, and renders in Jupyter as a chart. All times are medians, in seconds.

    Attributes:
        runner: Its name.
        latency: A plain `infer`, which is what a caller waits.
        calls: How many calls were traced.
        segments: A `SegmentTime` for each, in running order.
        findings: Up to two causes that each take over a quarter of the traced time.
        notes: What to know of the runner and the feeds.
    """

    runner: str
    latency: float
    calls: int
    segments: tuple[SegmentTime, ...]
    findings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def traced(self) -> float:
        """The sum of the parts. It differs from `latency`, since they are timed one by one and cannot overlap."""
        return sum(segment.seconds for segment in self.segments)

    @property
    def copies(self) -> float:
        """All copies to and from the GPU."""
        return sum(segment.copy_in + segment.copy_out for segment in self.segments)

    def __repr__(self) -> str:
        total, layers = self.traced or 1.0, slowest_layers(self.segments)
        segments: list[tuple[str, ...]] = []
        for s in self._slowest():
            bar = text_bar(s.copy_in / total, ">") + text_bar(s.run / total) + text_bar(s.copy_out / total, "<")
            times = (ms(seconds) if seconds else "" for seconds in (s.copy_in, s.run, s.copy_out))
            segments.append((str(s.index), s.backend, *times, f"{s.seconds / total:6.1%} {bar}"))
        tables = [Table(("segment", "backend", "copy in ms", "run ms", "copy out ms", "share"), segments)]
        rows: list[tuple[str, ...]] = [
            (clipped(x.name, _LONGEST_NAME), str(s.index), ms(x.seconds), f"{x.share:6.1%} {text_bar(x.share)}")
            for s, x in layers[:_MOST_LAYERS]
        ]
        tables += [Table(("layer", "segment", "ms", "share of its segment's run"), rows)] * bool(rows)
        lines = [self._title(), self._subtitle(), *self.findings]
        notes = [*self._left_out(), *self.notes]
        return "\n".join([*map(printable, lines), *(table.draw() for table in tables), *map(printable, notes)])

    def _fields(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "traced": self.traced, "copies": self.copies}

    def _html(self, whole_page: bool) -> str:
        from trtkit.drawing import BACKENDS, Bar, Part, render

        total, layers = self.traced or 1.0, slowest_layers(self.segments)
        shown = {s.index for s in (self.segments if whole_page else self._slowest())}
        timeline, elapsed = [], 0.0
        for s in self.segments:
            kinds = ("copy", "copy in", s.copy_in), (s.backend, "run", s.run), ("copy", "copy out", s.copy_out)
            parts = [Part(kind, time / total, f"{what}: {ms(time)} ms") for kind, what, time in kinds if time]
            copies = ms(s.copy_in + s.copy_out) if s.copy_in + s.copy_out else ""
            cells = [*[copies] * bool(self.copies), ms(s.run), f"{s.seconds / total:.1%}"]
            label = f"{s.index}: {BACKENDS[s.backend]}" + f", {counted(s.nodes, 'node')}" * bool(s.nodes)
            timeline += [Bar(label, parts, cells, start=elapsed / total)] * (s.index in shown)
            elapsed += s.seconds
        longest = (layers and layers[0][1].seconds) or 1.0
        bars = [
            Bar(x.name, [Part(s.backend, x.seconds / longest)], [str(s.index), ms(x.seconds), f"{x.share:.1%}"])
            for s, x in (layers if whole_page else layers[:_MOST_LAYERS])
        ]
        fields = {
            "title": self._title(),
            "subtitle": self._subtitle(),
            "findings": self.findings,
            "notes": [*([] if whole_page else self._left_out()), *self.notes],
            "has_copies": bool(self.copies),
            "legend": {s.backend: BACKENDS[s.backend] for s in self.segments}
            | ({"copy": "copy"} if self.copies else {}),
            "timeline": timeline,
            "layers": bars[:_MOST_LAYERS],
            "other_layers": bars[_MOST_LAYERS:],
        }
        return render("profile.html", fields, page="Profile" if whole_page else None)

    def _title(self) -> str:
        return f"{self.runner} takes {ms(self.latency)} ms a call."

    def _subtitle(self) -> str:
        copies = f", {ms(self.copies)} ms of it in copies" * bool(self.copies)
        calls = counted(self.calls, "call")
        return f"Timed one by one, its parts take {ms(self.traced)} ms{copies} (medians of {calls})."

    def _slowest(self) -> list[SegmentTime]:
        return sorted(sorted(self.segments, key=lambda s: -s.seconds)[:_MOST_SEGMENTS], key=lambda s: s.index)

    def _left_out(self) -> list[str]:
        layers = sum(len(segment.layers) for segment in self.segments)
        counts = ("segments", _MOST_SEGMENTS, len(self.segments)), ("layers", _MOST_LAYERS, layers)
        return [
            f"These are the slowest {most} of {count:,} {what}; a saved report has all."
            for what, most, count in counts
            if count > most
        ]
