"""Find the tensors that sample feeds take outside FP16's range."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from trtkit.graph.observing import OpenShapes, annotated_copy, observing
from trtkit.onnx.editing import add_constant, helper_node, name_of, written
from trtkit.precision.marks import mark_out_of_range
from trtkit.progress import progress
from trtkit.tensors import Arrays

FLOAT = ir.DataType.FLOAT
_HEADROOM = 4  # for feeds that go further than the samples, and for the sums inside a product
_FP16 = np.finfo(np.float16)


def mark_ranges(model: ir.Model, shapes: OpenShapes, feeds: Iterable[Arrays]) -> None:
    copy = annotated_copy(model, shapes)
    zero, infinity = (add_constant(copy.graph, np.array(value, np.float32)) for value in (0, np.inf))

    def add_peak(after: ir.Node, value: ir.Value, *, before: bool = False) -> ir.Value:
        """In the graph, so that no feed's tensors are all held at once. FP16 has infinities too."""
        magnitude = helper_node(after, "Abs", [value], FLOAT)
        finite = helper_node(after, "Less", [magnitude.outputs[0], infinity], ir.DataType.BOOL)
        kept = helper_node(after, "Where", [finite.outputs[0], magnitude.outputs[0], zero], FLOAT)
        peak = helper_node(after, "ReduceMax", kept.outputs, FLOAT, keepdims=0)
        (after.prepend if before else after.append)([magnitude, finite, kept, peak])
        return peak.outputs[0]

    nodes = list(copy.graph)
    peaks = {name_of(value): add_peak(nodes[0], value, before=True) for value in copy.graph.inputs if _is_float(value)}
    peaks |= {name_of(value): add_peak(node, value) for node in nodes for value in written(node) if _is_float(value)}
    if not peaks:
        return
    largest = np.zeros(len(peaks))
    with observing(copy, peaks.values()) as observe, progress("Measuring ranges") as advance:
        for feed in feeds:
            np.fmax(largest, list(observe(feed).values()), out=largest)
            advance()
    found = zip(peaks, map(_problem, largest.tolist()), strict=True)
    mark_out_of_range(model, {name: problem for name, problem in found if problem})


def _problem(peak: float) -> str | None:
    if peak * _HEADROOM > float(_FP16.max):
        return "on the sample data it works with values near or above FP16's largest"
    if 0 < peak < float(_FP16.smallest_normal):
        return "on the sample data it works with a tensor wholly below FP16's range"
    return None


def _is_float(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype == FLOAT and value.const_value is None
