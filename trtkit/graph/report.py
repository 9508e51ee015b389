"""What a conversion did."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from trtkit.display import Table, counted, printable
from trtkit.precision.names import coarsest

_FORMAT = 2
_MOST_NAMES = 3


@dataclass(frozen=True)
class Segment:
    """A run of nodes on one backend: `"tensorrt"`, `"onnxruntime"` or `"tensorflow"`."""

    backend: str
    nodes: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Fallback:
    """A node that does not run as asked, in the source model's terms."""

    node: str
    op: str
    reason: str


@dataclass(frozen=True, repr=False)
class Report:
    """Prints as a table, and renders in Jupyter with a picture of its segments.

    Attributes:
        engines: How many TensorRT engines were built.
        segments: In running order.
        fallbacks: Every node outside an engine.
        flop_share: The share of the arithmetic inside engines, from 0 to 1.
        flop_share_is_bound: Whether that is only the most it can be, since work outside is sized at run time.
        precision: The precision that was asked for.
        arithmetic: The coarsest precision that the engines really compute in.
        kept_in_fp32: The nodes inside FP16 engines that stay in FP32.
        kept_in_fp16: The matrix products, and other nodes that were named, that INT8 or FP8 leaves in FP16.
        precision_shares: The share of the arithmetic in each precision that is in use.
        shapes: The shapes planned for each input.
        tensorrt: The package and version that built the engines.
        source_nodes, rewritten_nodes, engine_nodes: How many nodes the source model has, how many ONNX nodes
            they became, and how many of those are in engines. `None` if that was not recorded.
        advice: What to change for fewer segments, and what tuning found.
        dry_run: Whether nothing was built.
    """

    engines: int
    segments: tuple[Segment, ...]
    fallbacks: tuple[Fallback, ...]
    flop_share: float
    flop_share_is_bound: bool
    precision: str
    arithmetic: str
    kept_in_fp32: tuple[Fallback, ...]
    shapes: dict[str, str]
    tensorrt: str
    source_nodes: int | None = None
    rewritten_nodes: int | None = None
    engine_nodes: int | None = None
    advice: tuple[str, ...] = ()
    dry_run: bool = False
    kept_in_fp16: tuple[Fallback, ...] = ()
    precision_shares: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def fallbacks_by_reason(self) -> dict[str, tuple[Fallback, ...]]:
        return _by_reason(self.fallbacks)

    def to_json(self) -> str:
        return json.dumps({"format": _FORMAT, **dataclasses.asdict(self)}, indent=2)

    @classmethod
    def from_json(cls, text: str | bytes) -> Report:
        fields: dict[str, Any] = json.loads(text)
        del fields["format"]
        fields["segments"] = tuple(
            Segment(s["backend"], tuple(s["nodes"]), tuple(s["inputs"]), tuple(s["outputs"]))
            for s in fields["segments"]
        )
        for key in ("fallbacks", "kept_in_fp32", "kept_in_fp16"):
            fields[key] = tuple(Fallback(**entry) for entry in fields.get(key, ()))
        fields["advice"] = tuple(fields.get("advice", ()))
        return cls(**fields)

    def __repr__(self) -> str:
        return "\n".join([*map(printable, self._summary()), *(table.draw() for table in self._tables())])

    def _repr_html_(self) -> str:
        from trtkit.drawing import render

        title, *lines = self._summary()
        ops = {entry.node: entry.op for entry in self.fallbacks}
        blocks = [
            (segment, _some(tuple(dict.fromkeys(ops[node] for node in segment.nodes if node in ops))))
            for segment in self.segments
        ]
        return render("conversion.html", {"title": title, "lines": lines, "blocks": blocks, "tables": self._tables()})

    def _summary(self) -> list[str]:
        # Rounding up to 100% would hide a fallback.
        share = min(self.flop_share, 0.999) if self.fallbacks else self.flop_share
        planned = counted(sum(segment.backend == "tensorrt" for segment in self.segments), "segment")
        lines = [
            f"A dry run, so nothing was built: {self.tensorrt} would take {planned} in {self.precision}."
            if self.dry_run
            else f"{counted(self.engines, 'TensorRT engine')} in {self.precision}, built by {self.tensorrt}.",
            f"{'At most ' * self.flop_share_is_bound}{share:.1%} of the arithmetic is in engines; "
            f"{counted(len(self.fallbacks), 'node')} outside.",
            *(f"Input {name}: {shapes}" for name, shapes in self.shapes.items()),
        ]
        if self.source_nodes is not None:
            counts = f"{self.rewritten_nodes} after rewriting, {self.engine_nodes} of them in engines"
            lines.append(f"{counted(self.source_nodes, 'node')} in the source, {counts}.")
        if self.precision_shares and self.precision not in ("FP32", "TF32"):
            shares = ", ".join(f"{share:.1%} in {name}" for name, share in reversed(self.precision_shares.items()))
            lines.append(f"Of the arithmetic: {shares}.")
        if self.arithmetic != self.precision:
            is_coarser = coarsest([self.arithmetic, self.precision]) == self.arithmetic
            own = f"the model itself holds {self.arithmetic} values" if is_coarser else "no layer is quantised"
            cause = "this TensorRT cannot turn TF32 off" if self.arithmetic == "TF32" else own
            lines.append(f"The engines compute in {self.arithmetic}: {cause}.")
        return lines

    def _tables(self) -> list[Table]:
        segments: list[tuple[str, ...]] = [
            (str(index), s.backend, str(len(s.nodes)), _some(s.inputs), _some(s.outputs))
            for index, s in enumerate(self.segments)
        ]
        tables = [Table(("segment", "backend", "nodes", "inputs", "outputs"), segments)]
        kept = ("kept in FP32", self.kept_in_fp32), ("kept in FP16", self.kept_in_fp16)
        for title, entries in (("outside the engines", self.fallbacks), *kept):
            groups = _by_reason(entries).items()
            if rows := [(_some(tuple(f"{e.node} ({e.op})" for e in group)), why) for why, group in groups]:
                tables.append(Table((title, "because"), list(rows)))
        if self.advice:
            tables.append(Table(("advice",), [(line,) for line in self.advice]))
        return tables


def _by_reason(entries: tuple[Fallback, ...]) -> dict[str, tuple[Fallback, ...]]:
    groups: dict[str, list[Fallback]] = {}
    for entry in entries:
        groups.setdefault(entry.reason, []).append(entry)
    return {reason: tuple(group) for reason, group in groups.items()}


def _some(names: tuple[str, ...]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
