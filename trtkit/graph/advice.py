"""What a user can change to get fewer segments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from trtkit.display import counted
from trtkit.graph.options import Options
from trtkit.graph.partition import Part
from trtkit.graph.report import Fallback, Segment
from trtkit.onnx import reasons
from trtkit.shape_plans import ShapePlan, envelope

_MOST_OPS = 3
_NEGLIGIBLE_SHARE = 0.01


def advise(
    parts: Sequence[Part],
    segments: Sequence[Segment],
    fallbacks: Sequence[Fallback],
    flops: Mapping[ir.Node, int],
    shapes: ShapePlan,
    options: Options,
) -> Iterator[str]:
    def because(*kinds: str) -> list[Fallback]:
        return [entry for entry in fallbacks if reasons.is_of(entry.reason, *kinds)]

    engines = [index for index, part in enumerate(parts) if part.in_engine]
    causes = [entry for entry in fallbacks if not reasons.is_of(entry.reason, *reasons.CONSEQUENCES)]
    between = {name for segment in segments[engines[0] : engines[-1]] for name in segment.nodes} if engines else set()
    if splitting := [entry for entry in causes if entry.node in between]:
        yield f"Replace {_ops(splitting)}, or move that work to an end of the model: it splits {len(engines)} engines."
    if decoding := because(reasons.DECODES):
        yield f"Move decoding out of the model, and feed it arrays: {_ops(decoding)} needs TensorFlow."
    if text := because(reasons.TABLE) or ([] if decoding else because(reasons.STRINGS)):
        yield f"Handle text and tables outside the model, so that it takes and gives numbers: {_ops(text)}."
    told = {*splitting, *decoding, *because(reasons.TABLE, reasons.STRINGS)}
    if others := [entry for entry in causes if entry not in told]:
        yield f"Replace {_ops(others)} with ops that TensorRT takes, or end the model before them with outputs=."
    if doubles := because(reasons.DOUBLE, reasons.NO_KERNEL.format("{}", "float64")):
        yield f"Use float32 instead of float64, as in {doubles[0].node!r}."
    varying = [repr(name) for name, ranges in shapes.items() if None in envelope(ranges).fixed]
    if varying and (unplanned := because(reasons.UNPLANNED, reasons.BRANCH)):
        yield f"A fixed shape for {', '.join(varying)} in input_shapes may let {counted(len(unplanned), 'node')} in."
    elif unplanned := because(reasons.UNPLANNED):
        yield f"A fixed size for the input of {unplanned[0].node!r} may let {counted(len(unplanned), 'node')} in."
    if excluded := because(reasons.EXCLUDED):
        yield f"Exclude less: exclude= keeps out {_ops(excluded)}."
    if fallbacks and not options.lower:
        yield "Leave lower=True, whose rewrites let TensorRT take more."
    if not engines and because(reasons.SMALL):
        yield "Lower minimum_segment_size to get an engine."
    yield from _on_idle_engines([parts[index] for index in engines], flops)


def _on_idle_engines(engines: Sequence[Part], flops: Mapping[ir.Node, int]) -> Iterator[str]:
    """The smallest engines may together do less work than their copies to and from the GPU are worth."""
    by_size, allowance = sorted(engines, key=lambda part: len(part.nodes)), _NEGLIGIBLE_SHARE * sum(flops.values())
    idle = 0
    for count, part in enumerate(by_size[:-1], 1):
        if (allowance := allowance - sum(flops[node] for node in part.nodes)) < 0:
            break
        idle = count if len(by_size[count].nodes) > len(part.nodes) else idle
    if idle:
        size = len(by_size[idle - 1].nodes) + 1
        yield f"minimum_segment_size={size} drops {counted(idle, 'engine')} with under 1% of the arithmetic."


def _ops(entries: Sequence[Fallback]) -> str:
    counts, examples = Counter(entry.op for entry in entries), {entry.op: entry.node for entry in reversed(entries)}
    named = [
        f"{op} ({examples[op]!r}{f' and {count - 1} more' * (count > 1)})"
        for op, count in counts.most_common(_MOST_OPS)
    ]
    return ", ".join(named) + f" and {counted(len(counts) - _MOST_OPS, 'other op')}" * (len(counts) > _MOST_OPS)
