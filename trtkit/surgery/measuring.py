"""Learn the shapes of a node's results by running it, where ONNX has no rule for them."""

from __future__ import annotations

import functools
import math

import numpy as np
import onnx
import onnx_ir as ir

from trtkit.folding.propagate import run_alone
from trtkit.onnx.editing import OWN_DOMAIN, constant_of, name_of, needs, written
from trtkit.surgery.sizes import Size, common_sizes, sizes_of
from trtkit.tensors import Array

# The content of their first operand, or of one of floats, sets the sizes of their results.
_SIZED_BY_CONTENT = {
    *("NonZero", "Unique", "Compress", "NonMaxSuppression", "Range", "ConstantOfShape", "Resize", "Upsample", "OneHot"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", "ImageDecoder", "Tokenizer"),
    *("BeamSearch", "GreedySearch", "Sampling", "RemovePadding", "DynamicSlice", "DynamicTimeWarping"),
}
# For each trial, the first symbol's size and the step to the next one's. Far apart, so that a stride or a cap shows.
_TRIALS = ((1, 0), (6, 4), (131, 6))
_MOST_ELEMENTS = 1 << 26


def measure(model: ir.Model, node: ir.Node) -> list[tuple[ir.DataType, list[Size] | None]] | None:
    """The type and sizes of each result. A size counts only if it is the same, or one symbol's, in every trial."""
    varying = {value: sizes_of(value) for value in needs(node) if value.const_value is None}
    if not all(isinstance(v.type, ir.TensorType) and sizes is not None for v, sizes in varying.items()):
        return None
    symbols = list(dict.fromkeys(s for sizes in varying.values() for s in sizes or () if not isinstance(s, int)))
    if not _may_be_measured(model, node, list(varying), symbolic=bool(symbols)):
        return None
    trials = []
    for trial, (first, step) in enumerate(_TRIALS):
        given: dict[Size, int] = {symbol: first + step * index for index, symbol in enumerate(symbols)}
        feed = {name_of(value): array for value in needs(node) if (array := constant_of(value)) is not None}
        for value, sizes in varying.items():
            shape = [size if isinstance(size, int) else given[size] for size in sizes or ()]
            if value.dtype in (None, ir.DataType.STRING) or math.prod(shape) > _MOST_ELEMENTS:
                return None
            feed[name_of(value)] = _made_up(shape, value, trial)
        if (results := run_alone(model, node, feed)) is None:
            return None
        trials.append((given, results))
    return [
        (ir.DataType.from_numpy(trials[0][1][index].dtype), _explained([(g, r[index].shape) for g, r in trials]))
        for index in range(len(written(node)))
    ]


def _may_be_measured(model: ir.Model, node: ir.Node, varying: list[ir.Value], *, symbolic: bool) -> bool:
    if node.op_type in _SIZED_BY_CONTENT or node.domain == OWN_DOMAIN:
        return False
    version = model.opset_imports.get(node.domain, 1)
    if not onnx.defs.has(node.op_type, version, node.domain):
        return True
    # Where ONNX has a rule and leaves a size open, it varies with the open sizes or with an integer operand.
    if symbolic and onnx.defs.get_schema(node.op_type, version, node.domain).has_type_and_shape_inference_function:
        return False
    return all(
        value.dtype and value.dtype.is_floating_point() for value in node.inputs[1:] if value in varying and value
    )


def _made_up(shape: list[int], value: ir.Value, trial: int) -> Array:
    """Zeros, then ones, then a mix. Such integers are valid as indices and masks, and differ if taken as sizes."""
    assert value.dtype is not None
    if trial < 2:
        return np.full(shape, trial, value.dtype.numpy())
    low, high = (-1, 1) if value.dtype.is_floating_point() else (0, 2)
    return np.asarray(np.random.default_rng(0).uniform(low, high, shape)).astype(value.dtype.numpy())


def _explained(trials: list[tuple[dict[Size, int], tuple[int, ...]]]) -> list[Size] | None:
    shapes: list[list[Size] | None] = [list(shape) for _, shape in trials]
    if (fixed := functools.reduce(common_sizes, shapes)) is None:
        return None
    return [
        next((symbol for symbol in trials[0][0] if all(g[symbol] == shape[axis] for g, shape in trials)), size)
        for axis, size in enumerate(fixed)
    ]
