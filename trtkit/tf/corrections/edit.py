"""Write ONNX nodes into a tf2onnx graph as expressions, such as `op.Add(x, 1)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from trtkit.optional import require
from trtkit.tensors import Array

tf2onnx = require("tf2onnx", extra="tensorflow")
require("tf2onnx.convert", extra="tensorflow")  # which imports the rest of it


class Edit:
    """Changes to one TensorFlow node. A Python number takes the type of the last tensor beside it; a list is int64."""

    def __init__(self, graph: Any, node: Any) -> None:
        self.graph, self.node, self.inputs = graph, node, list(node.input)

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self._helper, op_type)

    def become(self, op_type: str, *operands: Any, **attributes: Any) -> None:
        """The node turns into an ONNX op, and tf2onnx leaves it alone."""
        self.node.type, self.node.skip_conversion = op_type, True
        self.graph.replace_inputs(self.node, self._tensors(operands))
        self.node.attr.clear()
        for name, value in attributes.items():
            self.node.set_attr(name, value)

    def finish(self, result: str) -> None:
        """The node gives `result`, in its own type."""
        if (wanted := self.graph.get_dtype(self.node.output[0])) == self.graph.get_dtype(result):
            self.become("Identity", result)
        else:
            self.become("Cast", result, to=wanted)

    def feed(self, index: int, operand: Any) -> None:
        """The node takes another input, and is still tf2onnx's to translate."""
        (self.inputs[index],) = self._tensors([operand])
        self.graph.replace_input(self.node, self.node.input[index], self.inputs[index], index)

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self.node.get_attr_value(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def dtype(self, tensor: str | None = None) -> np.dtype[Any]:
        """By default, of the first input."""
        return onnx.helper.tensor_dtype_to_np_dtype(self.graph.get_dtype(tensor or self.inputs[0]))

    def constant(self, index: int) -> Array | None:
        source = self.node.inputs[index]
        return source.get_tensor_value(as_list=False) if source is not None and source.is_const() else None

    def cast(self, tensor: str, dtype: Any) -> str:
        to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return tensor if self.graph.get_dtype(tensor) == to else self.Cast(tensor, to=to)

    def size(self, tensor: str, axis: int) -> str:
        return self.Gather(self.Shape(tensor), np.int64(axis))

    def _helper(self, op_type: str, *operands: Any, **attributes: Any) -> str:
        return self.graph.make_node(op_type, self._tensors(operands), attr=attributes, name=self.fresh_name()).output[0]

    def _tensors(self, operands: Any) -> list[str]:
        def tensor(operand: Any) -> str:
            if isinstance(operand, str):
                return operand
            if isinstance(operand, list):
                operand = np.array(operand, np.int64)
            elif not isinstance(operand, np.ndarray | np.generic):
                operand = np.array(operand, self.dtype([x for x in operands if isinstance(x, str)][-1]))
            return self.graph.make_const(self.fresh_name(), np.asarray(operand)).output[0]

        return [tensor(operand) for operand in operands]

    def fresh_name(self) -> str:
        return tf2onnx.utils.make_name(self.node.name)


Correction = Callable[[Edit], None]
