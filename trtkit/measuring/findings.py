"""What the figures of a profile say of why a model is slow."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from trtkit.display import clipped
from trtkit.errors import listing
from trtkit.graph.report import Report
from trtkit.measuring.segment_time import SegmentTime, slowest_layers

_NOTABLE = 0.25  # of the traced time
_MOST_FINDINGS, _MOST_REASONS = 2, 2


def findings(
    report: Report, segments: Sequence[SegmentTime], inputs: Collection[str], outputs: Collection[str]
) -> tuple[str, ...]:
    """The weightiest first."""
    pairs = list(zip(report.segments, segments, strict=True))
    feeding = sum(time.copy_in for segment, time in pairs if all(name in inputs for name in segment.inputs))
    returning = sum(time.copy_out for segment, time in pairs if all(name in outputs for name in segment.outputs))
    between = sum(time.copy_in + time.copy_out for time in segments) - feeding - returning
    causes = [
        (feeding, "goes to copying the inputs to the GPU. Pinned arrays shorten that, and GPU tensors avoid it"),
        (returning, "goes to copying the outputs from the GPU. Leave out of the model any that you do not need"),
        (between, "goes to copies between segments. The conversion's report says what splits the model"),
    ]
    if outside := [time for time in segments if time.backend != "tensorrt"]:
        worst = max(outside, key=lambda time: time.seconds)
        where = f"{'most of that ' * (len(outside) > 1)}in segment {worst.index} ({worst.backend})"
        causes.append((sum(t.seconds for t in outside), f"is outside TensorRT, {where}{_reasons(report, worst.index)}"))
    # Among a few layers, one is bound to be large.
    if len(layers := slowest_layers(segments)) > 2 / _NOTABLE and layers[0][0].backend == "tensorrt":
        segment, layer = layers[0]
        causes.append((layer.seconds, f"goes to one layer of segment {segment.index}: {clipped(layer.name)}"))
    total = sum(time.seconds for time in segments)
    notable = sorted((cause for cause in causes if cause[0] > _NOTABLE * total), reverse=True)[:_MOST_FINDINGS]
    return tuple(f"{seconds / total:.0%} of the traced time {what}." for seconds, what in notable)


def _reasons(report: Report, index: int) -> str:
    nodes = set(report.segments[index].nodes)
    groups = [
        (reason, names)
        for reason, group in report.fallbacks_by_reason.items()
        if (names := [clipped(entry.node) for entry in group if entry.node in nodes])
    ]
    told = [f". {listing(names)}: {reason.rstrip('.')}" for reason, names in groups[:_MOST_REASONS]]
    return "".join(told) + ". The conversion's report has further reasons" * (len(groups) > _MOST_REASONS)
