"""The padding and the biases of convolutions, pooling and patches."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import is_op
from trtkit.tensors import Array
from trtkit.tf.corrections.edit import Correction, Edit


def _convolution(op: Edit) -> None:
    if len(op.inputs) == 4:  # tf2onnx has taken two biases in a row into it
        op.graph.replace_inputs(op.node, [*op.inputs[:2], op.Add(*op.inputs[2:])])
    if kernel := op.graph.get_shape(op.inputs[1]):
        _state_same_padding(op, kernel[:-2], 0)


def _pooling(op: Edit) -> None:
    window = op.attribute("ksize")
    _state_same_padding(op, [window[axis] for axis in _spatial_axes(op)], -np.inf)


def _spatial_axes(op: Edit) -> range:
    rank = len(op.attribute("strides"))
    return range(2, rank) if op.attribute("data_format", "NHWC").startswith("NC") else range(1, rank - 1)


def _state_same_padding(op: Edit, kernel: list[int], fill: float) -> None:
    """On open sizes tf2onnx leaves it to ONNX Runtime, which cannot dilate, nor take a stride above the kernel."""
    if op.attribute("padding") != "SAME" or -1 in kernel:
        return
    axes, strides = _spatial_axes(op), np.array(op.attribute("strides"))
    shape = op.graph.get_shape(op.inputs[0]) or [-1] * len(strides)
    dilations, spans = np.array(op.attribute("dilations", [1] * len(strides))), np.ones_like(strides)
    spans[axes] = (np.array(kernel) - 1) * dilations[axes] + 1
    if all(shape[axis] >= 0 for axis in axes) or ((dilations == 1).all() and (strides <= spans).all()):
        return
    if all(strides[axis] == 1 or spans[axis] == 1 for axis in axes):  # the same for every size
        op.node.set_attr("padding", "EXPLICIT")
        op.node.set_attr("explicit_paddings", np.stack([(spans - 1) // 2, spans // 2], 1).ravel().tolist())
        return
    if op.node.type.startswith("Avg"):  # the padding would count
        return
    op.feed(0, _padded(op, spans, strides, fill))
    op.graph.set_shape(op.inputs[0], [-1 if axis in axes else size for axis, size in enumerate(shape)])
    op.node.set_attr("padding", "VALID")


def _padded(op: Edit, spans: Array, strides: Array, fill: float) -> str:
    """The first input with SAME padding. `spans` and `strides` are for every axis."""
    beyond_last_start = op.Mod(op.Add(op.Shape(op.inputs[0]), strides - 1), strides)
    total = op.Max(op.Sub(spans - 1, beyond_last_start), 0)
    before = op.Div(total, 2)
    filling = np.array(fill if op.dtype().kind == "f" or not fill else np.iinfo(op.dtype()).min, op.dtype())
    return op.Pad(op.inputs[0], op.Concat(before, op.Sub(total, before), axis=0), filling)


def _patches(op: Edit) -> None:
    """tf2onnx takes them only from a tensor of fixed shape, and by a convolution, which a GPU rounds."""
    sizes, strides, rates = (np.array(op.attribute(name)) for name in ("ksizes", "strides", "rates"))
    spans = (sizes - 1) * rates + 1
    patches = image = _padded(op, spans, strides, 0) if op.attribute("padding") == "SAME" else op.inputs[0]
    for axis in (2, 1):
        starts = op.Range(0, op.Sub(op.size(image, axis), spans[axis] - 1), strides[axis])
        patches = op.Gather(patches, op.Add(op.Unsqueeze(starts, [1]), np.arange(sizes[axis]) * rates[axis]), axis=axis)
    depth = (op.graph.get_shape(op.node.output[0]) or [-1])[-1]
    op.become("Reshape", op.Transpose(patches, perm=[0, 1, 3, 2, 4, 5]), [0, 0, 0, depth])


def _transposed(op: Edit) -> None:
    """On open sizes tf2onnx fills up the result with zeros, so the bias that it took in must come afterwards."""
    if len(op.inputs) < 4:
        return
    axes, strides, kernel = _spatial_axes(op), op.attribute("strides"), op.graph.get_shape(op.inputs[1])
    same = op.attribute("padding") == "SAME"
    short = any(strides[axis] > (size if same else 1) for axis, size in zip(axes, kernel, strict=False))
    if short and op.constant(0) is None and axes[0] == 1:
        result = op.node.output[0]
        plain = op.graph.make_node(
            op.node.type,
            op.inputs[:3],
            attr=op.node.attr,
            name=op.fresh_name(),
            shapes=[op.graph.get_shape(result)],
            dtypes=[op.graph.get_dtype(result)],
            skip_conversion=False,
        )
        op.become("Add", plain.output[0], op.inputs[3])


def extend_transposed_output(node: ir.Node) -> None:
    """tf2onnx states rows that no window reaches as negative padding, split between both ends. They are at the end."""
    if is_op(node, "ConvTranspose") and min(pads := node.attributes.get_ints("pads", (0,))) < 0:
        missing = -np.reshape(pads, (2, -1)).sum(0)
        node.attributes.add(ir.AttrInt64s("pads", np.maximum(pads, 0).tolist()))
        node.attributes.add(ir.AttrInt64s("output_padding", np.maximum(missing, 0).tolist()))


CORRECTIONS: dict[str, Correction] = {
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), _convolution),
    **dict.fromkeys(("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D"), _pooling),
    "ExtractImagePatches": _patches,
    "Conv2DBackpropInput": _transposed,
}
