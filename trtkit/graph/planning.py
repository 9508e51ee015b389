"""Choose the shapes to build for: those stated, else the model's, else the data's, else defaults."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from trtkit.errors import ShapeError, listing
from trtkit.folding.propagate import Suppose, probe
from trtkit.onnx.editing import is_op, name_of, static_shape
from trtkit.shape_plans import ShapePlan, envelope
from trtkit.tensors import Shape, ShapeRange, TensorSpec, check_input_names, format_shape

# For each corner of the default range, an image side and a length; the first pair that the model takes wins.
_OPT = [(512, 128), (224, 64), (128, 32), (64, 16), (32, 8)]
_MIN = [(16, 1), (32, 1), (32, 16), (64, 16), (128, 32), (256, 64)]
_MAX = [(4096, 2048), (2048, 1024), (1024, 512), (512, 256), (256, 128)]
_MOST_ROWS, _MOST_DEPTHS = 32, 3
_AMOUNTS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
_MOST_ELEMENTS = 2**31 - 1  # in one tensor, for many of TensorRT's layers

# A size is fixed, or runs from min over opt to max, or is an open image side (0) or length (1).
_Size = tuple[int, int, int] | int
_SIDE, _LENGTH = 0, 1


def stated_or_seen(
    inputs: Mapping[str, TensorSpec], stated: ShapePlan, seen: Sequence[Mapping[str, Shape]]
) -> ShapePlan:
    """The plan for the inputs that `input_shapes` or the sample feeds say something about."""
    check_input_names(stated, inputs, "input_shapes")
    plan = dict(stated)
    for name in inputs.keys() - stated.keys() if seen else ():
        shapes = [shapes[name] for shapes in seen]
        if len(set(map(len, shapes))) > 1:
            raise ShapeError(f"In data, input {name!r} has several ranks. Give it one.")
        plan[name] = (ShapeRange.covering(shapes),)
    for name, ranges in stated.items():
        whole, spec = envelope(ranges), inputs[name]
        if not (spec.admits(whole.min) and spec.admits(whole.max)):
            raise ShapeError(
                f"input_shapes gives {name!r} the shape {whole}, but the model takes {format_shape(spec.shape)}. "
                "Only the sizes that it leaves open can be chosen."
            )
    return plan


def complete_plan(model: ir.Model, known: ShapePlan) -> ShapePlan:
    """`known`, with defaults for the other inputs."""
    sizes = _sizes(model, known)
    if open_inputs := [name for name, axes in sizes.items() if any(isinstance(size, int) for size in axes)]:
        try:
            opt = _first_accepted(model, sizes, _OPT, corner=1)
        except ShapeError as error:
            raise ShapeError(
                f"No default suits the open sizes of {listing(open_inputs)}: {error}. State them in input_shapes."
            ) from error
        least = most = opt
        with contextlib.suppress(ShapeError):
            least = _first_accepted(model, sizes, [(min(a, opt[0]), min(b, opt[1])) for a, b in _MIN], corner=0)
        with contextlib.suppress(ShapeError):
            most = _first_accepted(model, sizes, [(max(a, opt[0]), max(b, opt[1])) for a, b in _MAX], corner=2)
    else:
        least = opt = most = (0, 0)
    corners = [_shapes(sizes, pair, corner) for corner, pair in enumerate((least, opt, most))]
    return {name: known.get(name) or (ShapeRange(*(shapes[name] for shapes in corners)),) for name in sizes}


def _sizes(model: ir.Model, known: ShapePlan) -> dict[str, list[_Size]]:
    sizes: dict[str, list[_Size]] = {}
    named: dict[str | None, _Size] = {}  # sizes of the same name are equal
    for value in sorted(model.graph.inputs, key=lambda value: value.name not in known):
        name = name_of(value)
        if name in known:
            whole = envelope(known[name])
            sizes[name] = list(zip(whole.min, whole.opt, whole.max, strict=True))
        elif value.shape is None:
            raise ShapeError(f"Input {name!r} has no known rank. Give its shape in input_shapes.")
        else:
            sizes[name] = _default_sizes(value)
        for axis, size in enumerate(value.shape or ()):
            if isinstance(size, ir.SymbolicDim) and size.value not in (None, "", "?"):
                shared = named.setdefault(size.value, sizes[name][axis])
                sizes[name][axis] = sizes[name][axis] if name in known else shared
    return {name_of(value): sizes[name_of(value)] for value in model.graph.inputs}


def _default_sizes(value: ir.Value) -> list[_Size]:
    shape = [size if isinstance(size, int) and size >= 0 else None for size in value.shape or ()]
    lone_image = shape == [3, None, None] or (shape == [None, None, 3] and value.dtype == ir.DataType.UINT8)
    kind = _SIDE if len(shape) == 4 or lone_image else _LENGTH
    return [
        (size, size, size) if size is not None else kind if axis or lone_image else (1, 1, 1)
        for axis, size in enumerate(shape)
    ]


def _shapes(sizes: Mapping[str, list[_Size]], pair: tuple[int, int], corner: int) -> dict[str, Shape]:
    return {
        name: tuple(pair[size] if isinstance(size, int) else size[corner] for size in axes)
        for name, axes in sizes.items()
    }


def _first_accepted(
    model: ir.Model, sizes: Mapping[str, list[_Size]], pairs: list[tuple[int, int]], corner: int
) -> tuple[int, int]:
    errors = []
    for pair in pairs:
        try:
            _checked(probe(model, _shapes(sizes, pair, corner)))
            return pair
        except ShapeError as error:
            errors.append(error)
    raise errors[0]


def supposing(model: ir.Model, shapes: Mapping[str, Shape], corner: int) -> tuple[dict[str, ir.Value], Suppose] | None:
    """A probe in which the sizes that TensorFlow leaves open take the first defaults that the model accepts."""
    batch = max((shape[0] for shape in shapes.values() if shape), default=1)
    rows = (1, batch, max(batch, _MOST_ROWS))[corner]
    for pair, depth in itertools.product((_MIN, _OPT, _MAX)[corner], (None, *_first_depths(model))):
        suppose = functools.partial(_supposed, pair=pair, rows=rows, depth=depth)
        with contextlib.suppress(ShapeError):
            return _checked(probe(model, shapes, suppose)), suppose
    return None


def _first_depths(model: ir.Model) -> list[int]:
    """The channels or features that the first layers take. An open last axis may have to be one of them."""
    depths: dict[int, None] = {}
    for node in model.graph:
        weights = static_shape(node.inputs[1]) if is_op(node, "Conv", "MatMul", "Gemm") and node.inputs[1] else None
        if weights and node.op_type == "Conv":
            depths[weights[1] * node.attributes.get_int("group", 1)] = None
        elif weights:
            depths[weights[-2:][node.attributes.get_int("transB", 0)]] = None
    return list(depths)[:_MOST_DEPTHS]


def _supposed(value: ir.Value, pair: tuple[int, int], rows: int, depth: int | None) -> list[int]:
    """As for a model's input, but an open first axis is a length, or where there is more to a row, a batch."""
    shape = [size if isinstance(size, int) else None for size in value.shape or ()]
    if shape and shape[-1] is None and (value.dtype in _AMOUNTS or len(shape) > 2):
        shape[-1] = depth
    if len(shape) == 3 and shape[:2] == [None, None] and (shape[2] in (1, 3, 4) or value.dtype == ir.DataType.UINT8):
        return [pair[_SIDE], pair[_SIDE], shape[2] or 3]
    sizes = [pair[_SIDE if len(shape) == 4 else _LENGTH] if size is None else size for size in shape]
    if shape and shape[0] is None:
        sizes[0] = max(pair[_LENGTH], rows) if len(shape) <= 2 and None not in shape[1:] else rows
    return sizes


def _checked(values: dict[str, ir.Value]) -> dict[str, ir.Value]:
    if max(math.prod(static_shape(value) or ()) for value in values.values()) > _MOST_ELEMENTS:
        raise ShapeError("a tensor would be too large for TensorRT")
    return values
