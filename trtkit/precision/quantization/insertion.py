"""Put Q/DQ pairs into a graph that is in FP16 already: symmetric, and by channel only for weights."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import add_constant, constant_of, convert_output, insert_before
from trtkit.precision.quantization.grids import Grid
from trtkit.precision.quantization.layers import Layer
from trtkit.precision.quantization.scales import Scale
from trtkit.tensors import Array

HALF, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


class Insertion:
    """Give it the nodes in their order, so that the readers of a tensor can share one pair."""

    def __init__(self, graph: ir.Graph, grid: Grid) -> None:
        self._graph, self._grid = graph, grid
        # TensorRT-RTX sums unscaled FP8 products in the type of the scales, and one alone can overflow FP16.
        self._type = HALF if grid.dtype == ir.DataType.INT8 else FLOAT
        self._pairs: dict[tuple[ir.Value | None, Scale], ir.Value] = {}

    def quantize_operand(self, node: ir.Node, index: int, scale: Scale) -> None:
        if (key := (value := node.inputs[index], scale)) not in self._pairs:
            if scale.gain is not None and scale.mean is not None:
                value = insert_before(node, "Sub", [value, self._half(scale.mean)], HALF)
                if (scale.gain != 1).any():
                    value = insert_before(node, "Mul", [value, self._half(scale.gain)], HALF)
            operands = self._scale_and_zero(np.array(scale.step))
            value = insert_before(node, "QuantizeLinear", [self._widened(node, value), *operands], self._grid.dtype)
            self._pairs[key] = insert_before(node, "DequantizeLinear", [value, *operands], self._type)
        node.replace_input_with(index, self._pairs[key])

    def quantize_layer(self, layer: Layer, scale: Scale, peaks: Array | None = None) -> None:
        """`layer` holds the weights as they were before FP16. `peaks` are the ends of their ranges, if trained."""
        node, weights = layer.node, layer.divided(scale.gain)
        self.quantize_operand(node, 0, scale)
        steps = self._grid.scale_for(layer.peaks(weights) if peaks is None else peaks)
        levels = self._grid.quantize(weights, steps)
        operands = [add_constant(self._graph, levels, f"{node.name}/weights"), *self._scale_and_zero(steps.ravel())]
        result = node.outputs[0]
        if self._type != HALF:
            result.dtype = self._type
            result = convert_output(result, "Cast", HALF, to=HALF)
        node.replace_input_with(
            1, insert_before(node, "DequantizeLinear", operands, self._type, axis=layer.output_axis)
        )
        if scale.mean is not None and scale.gain is not None:
            taken = node.attributes.get_float("alpha", 1.0) * scale.mean @ layer.by_input(layer.weights)
            convert_output(result, "Add", HALF, self._half(taken))
        elif scale.mean is not None and node.op_type == "Conv":
            self._correct_bias(layer, weights - levels.astype(np.float32) * steps, scale.mean)
        if any(node.inputs[2:]):
            node.replace_input_with(2, self._widened(node, node.inputs[2]))

    def _widened(self, node: ir.Node, value: ir.Value | None) -> ir.Value | None:
        if self._type == HALF:
            return value
        if (array := constant_of(value)) is not None:
            return add_constant(self._graph, array.astype(np.float32))
        return insert_before(node, "Cast", [value], FLOAT, to=FLOAT)

    def _correct_bias(self, layer: Layer, lost: Array, mean: Array) -> None:
        """Add what the rounding of the weights takes from the mean result."""
        node, groups = layer.node, layer.groups
        bias = constant_of(node.inputs[2]) if any(node.inputs[2:]) else np.zeros(len(lost))
        if bias is not None:
            # A stem that works on stacked pixels has each channel several times.
            means = np.resize(mean, (groups, 1, lost.shape[1], 1))
            correction = (lost.reshape(groups, len(lost) // groups, lost.shape[1], -1) * means).sum(axis=(2, 3))
            node.resize_inputs(3)
            node.replace_input_with(2, self._half(bias + correction.ravel()))

    def _scale_and_zero(self, steps: Array) -> list[ir.Value]:
        scale, zero = (
            steps.astype(np.float16).astype(self._type.numpy()),
            np.zeros(steps.shape, self._grid.dtype.numpy()),
        )
        return [add_constant(self._graph, scale, "scale"), add_constant(self._graph, zero, "zero_point")]

    def _half(self, array: Array) -> ir.Value:
        return add_constant(self._graph, array.astype(np.float16))
