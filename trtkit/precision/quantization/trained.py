"""Take over the scales of a graph that was quantised in training.

Its rounding is spelled out as float arithmetic, which any TensorRT builds, whatever the range and the zero point.
The layers whose operands lie on a symmetric grid then get Q/DQ pairs like calibrated ones, with those steps.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import add_constant, constant_of, insert_before, is_op, name_of, remove_unused, replace_value
from trtkit.onnx.origins import origins
from trtkit.precision.marks import raise_node
from trtkit.precision.quantization.grids import GRIDS
from trtkit.precision.quantization.layers import FLOATS, PRODUCTS, Layer
from trtkit.precision.quantization.scales import Scale, Verdict, record
from trtkit.tensors import Array

FLOAT = ir.DataType.FLOAT
ROUNDS = "it rounds as the model did in training"
_KEEPING_THE_GRID = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "MaxPool", "Relu")
_OFF_GRID = 0.13  # of a step, as weights that are stored in FP16 may be


def holds_quantization(model: ir.Model) -> bool:
    return any(is_op(node, "DequantizeLinear") or _is_fake_quant(node) for node in model.graph)


def adopt_trained(model: ir.Model, known: ir.Model) -> str | None:
    """The precision that the model's activations were quantised to, if any. `known` is its annotated copy."""
    values = ir.convenience.create_value_mapping(known.graph, include_subgraphs=False)
    steps: dict[ir.Value | None, Scale | None] = {}  # for each rounded tensor; `None` if INT8 cannot hold it
    for node, twin in list(zip(model.graph, known.graph, strict=True)):
        if is_op(node, "DequantizeLinear"):
            steps |= _spell_out(node, twin)
        elif _is_fake_quant(node):
            raise_node(node, "FP32", ROUNDS)
            if is_op(twin, "Mul") and is_op(_source(twin), "Floor") and twin.outputs[0].const_value is None:
                steps[node.outputs[0]] = _fake_quant_scale(twin)
    remove_unused(model)
    if not steps:
        ends = (values.get(name_of(node.outputs[0])) for node in model.graph if is_op(node, "QuantizeLinear"))
        types = {value.dtype for value in ends if value is not None}
        return "FP8" if GRIDS["FP8"].dtype in types else "INT8" if types else None

    scales, verdicts = {}, {}
    for node in model.graph:
        value = node.inputs[0] if is_op(node, *PRODUCTS) else None
        while value is not None and value not in steps and is_op(source := value.producer(), *_KEEPING_THE_GRID):
            value = source.inputs[0] if source else None
        if value is not None and (scale := steps.get(value)) is not None:
            scales[name_of(value)], verdicts[node] = scale, Verdict(name_of(value), trained=True)
        elif value is not None:
            how = "to a range that TensorRT's symmetric INT8 cannot hold" if value in steps else "not at all"
            verdicts[node] = Verdict(reason=f"in training its input was quantised {how}")
    record(model, scales, verdicts)
    return "INT8"


def trained_peaks(layer: Layer) -> Array | None:
    """For each output channel, the end of the symmetric INT8 range on whose steps its weights lie, if they all do."""
    grid, peaks = GRIDS["INT8"], layer.peaks(layer.weights)
    rows = np.moveaxis(layer.weights / np.where(peaks > 0, peaks, 1), layer.output_axis, 0).reshape(peaks.size, -1)
    counts = np.zeros(len(rows))  # of steps up to the peak
    for count in range(128, 0, -1):
        fits = np.flatnonzero(counts == 0)
        for part in (slice(8), slice(None)):  # a few weights rule out most
            levels = rows[fits, part] * count
            fits = fits[((np.abs(levels - np.rint(levels)) < _OFF_GRID) & (levels < 127.5)).all(axis=1)]
        counts[fits] = count
    if not counts.all():
        return None
    ends: Array = peaks * grid.largest / counts.reshape(peaks.shape)
    error = np.abs(grid.rounded(layer.weights, grid.scale_for(ends)) - layer.weights).max()
    return ends if error <= peaks.max() / 1000 else None


def unrounded(value: ir.Value) -> ir.Value:
    """What a spelled-out pair takes, if it gives this value and a Q/DQ pair with its step would do the same."""
    found, nodes = value, []
    for op_type in ("Mul", "Clip", "Round", "Div"):
        if (node := found.producer()) is None or not is_op(node, op_type) or node.inputs[0] is None:
            return value
        found = node.inputs[0]
        nodes.append(node)
    return found if [constant_of(limit) for limit in nodes[1].inputs[1:]] == [-128, 127] else value


def _spell_out(node: ir.Node, twin: ir.Node) -> dict[ir.Value | None, Scale | None]:
    assert node.graph is not None and twin.inputs[0] is not None
    graph, dtype, levels = node.graph, twin.outputs[0].dtype, twin.inputs[0]
    if dtype is None or dtype not in FLOATS or (found := _step_and_zero(twin)) is None:
        return {}
    (step, zero), stored = found, constant_of(levels)
    if stored is None:
        pair, first = _source(twin), _source(node)
        if pair is None or first is None or not is_op(pair, "QuantizeLinear") or levels.dtype is None:
            return {}
        if (before := _step_and_zero(pair)) is None or not all(map(np.array_equal, before, found)):
            return {}
        limits = np.iinfo(levels.dtype.numpy())
        if (weights := constant_of(pair.inputs[0])) is not None:
            stored = np.clip(np.rint(weights / step) + zero, limits.min, limits.max)
    if stored is not None:
        constant = add_constant(graph, ((stored - zero) * step).astype(dtype.numpy()), name_of(node))
        replace_value(node.outputs[0], insert_before(node, "Identity", [constant], dtype))
        return {}

    assert first is not None
    raise_node(node, "FP32", ROUNDS)  # which the new nodes inherit
    unit, low, high = (add_constant(graph, np.asarray(a)) for a in (step, limits.min - zero, limits.max - zero))
    value = first.inputs[0] if dtype == FLOAT else insert_before(node, "Cast", first.inputs[:1], FLOAT, to=FLOAT)
    value = insert_before(node, "Round", [insert_before(node, "Div", [value, unit], FLOAT)], FLOAT)
    if zero.ndim:
        value = insert_before(node, "Min", [insert_before(node, "Max", [value, low], FLOAT), high], FLOAT)
    else:
        value = insert_before(node, "Clip", [value, low, high], FLOAT)
    value = insert_before(node, "Mul", [value, unit], FLOAT)
    value = value if dtype == FLOAT else insert_before(node, "Cast", [value], dtype, to=dtype)
    replace_value(node.outputs[0], value)
    return {value: _symmetric(step, limits.min - zero, limits.max - zero)}


def _step_and_zero(node: ir.Node) -> tuple[Array, Array] | None:
    """Shaped to broadcast. `None` unless they are constants, of whole bytes, and for a tensor or its channels."""
    source, step = node.inputs[0], constant_of(node.inputs[1])
    levels = node.outputs[0] if node.op_type == "QuantizeLinear" else source
    zero = constant_of(node.inputs[2]) if any(node.inputs[2:]) else np.zeros(() if step is None else step.shape)
    if source is None or levels is None or levels.dtype is None or step is None or zero is None:
        return None
    block = node.attributes.get_int("block_size", 0)
    if not levels.dtype.is_integer() or levels.dtype.bitwidth < 8 or block:
        return None
    shape = [] if step.size == 1 else [1] * len(source.shape or ())
    if shape:
        shape[node.attributes.get_int("axis", 1)] = step.size
    elif step.size > 1:
        return None
    return step.astype(np.float32).reshape(shape), zero.astype(np.float32).reshape(shape)


def _fake_quant_scale(last: ir.Node) -> Scale | None:
    """From TensorFlow's export, which clamps with a Max and a Min first, and multiplies by the step last."""
    clamp = _source(last)
    while clamp is not None and not is_op(clamp, "Min"):
        clamp = _source(clamp)
    if clamp is None or (floor := _source(clamp)) is None or not is_op(floor, "Max"):
        return None
    step, low, high = (constant_of(node.inputs[1]) for node in (last, floor, clamp))
    return None if step is None or low is None or high is None else _symmetric(step, low / step, high / step)


def _symmetric(step: Array, first: Array, last: Array) -> Scale | None:
    fits = step.size == 1 and first.min() > -128.5 and last.max() < 127.5
    return Scale(step.item()) if fits and step.item() >= np.finfo(np.float16).smallest_normal else None


def _source(node: ir.Node) -> ir.Node | None:
    return node.inputs[0].producer() if node.inputs and node.inputs[0] is not None else None


def _is_fake_quant(node: ir.Node) -> bool:
    return not is_op(node, *PRODUCTS) and any(op.startswith("FakeQuant") for _, op in origins(node))
