"""Find the scales for INT8 or FP8 from sample feeds, and the layers that quantisation would harm."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from trtkit.errors import OptionError
from trtkit.graph.observing import OpenShapes, annotated_copy, observing
from trtkit.onnx.editing import is_op, name_of
from trtkit.precision.quantization.clipping import clipped_peak
from trtkit.precision.quantization.fitting import error_of, fit, peak_of
from trtkit.precision.quantization.grids import GRIDS
from trtkit.precision.quantization.layers import FLOATS, Layer, residual_of
from trtkit.precision.quantization.scales import Scale, Verdict, record
from trtkit.precision.quantization.statistics import Channels, Histogram, finite_rows
from trtkit.progress import progress
from trtkit.tensors import Array, Arrays, public_name

Operand = tuple[ir.Value, int]  # a tensor, and the axis of its channels
_NO_RANGE = "on the sample data its input is all zeros or never finite, which shows no range"


def calibrate(
    model: ir.Model, shapes: OpenShapes, feeds: Callable[[], Iterable[Arrays]], precision: str, method: str
) -> None:
    """Records its findings in the model. Every method but "max" goes through the feeds twice."""
    grid, copy = GRIDS[precision], annotated_copy(model, shapes)
    if not (readers := _readers(model, copy, skips=precision == "INT8")):
        return
    names, count = _names(readers), 0
    with observing(copy, dict.fromkeys(value for value, _ in readers)) as observe:

        def rows(title: str, total: int | None = None) -> Iterator[tuple[Operand, Array]]:
            nonlocal count
            count = 0
            with progress(title, total) as advance:
                for feed in feeds():
                    tensors = observe(feed)
                    for value, axis in readers:
                        if (tensor := tensors[name_of(value)]).size and len(found := finite_rows(tensor, axis)):
                            yield (value, axis), found
                    count += 1
                    advance()

        seen: dict[Operand, Channels] = {}
        for operand, found in rows("Calibrating"):
            seen.setdefault(operand, Channels(found)).add(found)
        if not count:
            raise OptionError(f"data holds no feeds, and {precision} needs some to calibrate on. Pass at least one.")
        scales = {op: fit(seen[op], list(readers[op].values()), grid) for op in seen if seen[op].ends.any()}
        if method != "max":
            histograms = {operand: Histogram(peak_of(seen[operand], scale)) for operand, scale in scales.items()}
            for operand, found in rows("Choosing ranges", count):
                if operand in scales:
                    histograms[operand].add(scales[operand].prepared(found))
            for operand, histogram in histograms.items():
                step = float(grid.scale_for(clipped_peak(histogram, method, grid)))
                scales[operand] = dataclasses.replace(scales[operand], step=step)

    def judge(operand: Operand, layer: Layer | None) -> Verdict:
        if operand not in scales:
            return Verdict(reason=_NO_RANGE)
        if error_of(seen[operand], scales[operand], layer, grid) <= grid.most_error:
            return Verdict(names[operand])
        return Verdict(reason=f"on the sample data {precision} puts its result off by over {grid.most_error:.0%}")

    verdicts = {node: judge(operand, layer) for operand, nodes in readers.items() for node, layer in nodes.items()}
    named: dict[str, Scale] = {names[operand]: scale for operand, scale in scales.items()}
    record(model, named, verdicts)


def _readers(model: ir.Model, copy: ir.Model, *, skips: bool) -> dict[Operand, dict[ir.Node, Layer | None]]:
    """For each tensor of the copy that could be quantised, the model's nodes that would then read it."""
    readers: dict[Operand, dict[ir.Node, Layer | None]] = {}
    for node, twin in zip(model.graph, copy.graph, strict=True):
        if (layer := Layer.of(twin)) is not None:
            readers.setdefault((layer.source, -1 if layer.is_dense else 1), {})[node] = layer
        elif skips and (residual := residual_of(twin)) and (skip := twin.inputs[residual[1]]) and skip.dtype in FLOATS:
            readers.setdefault((skip, 1), {})[node] = None
    return readers


def _names(operands: Iterable[Operand]) -> dict[Operand, str]:
    """As the user knows the tensors: an export from TensorFlow adds transposes."""
    names: dict[str, Operand] = {}
    for operand in operands:
        value = operand[0]
        while (source := value.producer()) is not None and is_op(source, "Transpose") and source.inputs[0]:
            value = source.inputs[0]
        name = public_name(name_of(value))
        names[f"{name}#{len(names)}" if name in names else name] = operand
    return {operand: name for name, operand in names.items()}
