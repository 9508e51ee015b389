"""Write ONNX nodes as expressions, such as `op.Add(x, 1.0)`, in the form that the model's opset asks for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from trtkit.onnx.editing import add_constant, fresh_name, name_of
from trtkit.onnx.origins import chief_origin, set_origins

OLDEST_OPSET = 16  # the first with GridSample; from here on, only `axes` moves between attribute and operand
# Is told of each new node, and gives the values that stand for its results.
Annotate = Callable[[ir.Node], Sequence[ir.Value]]


class Ops:
    """Python's floats become float32 constants and its integers int64. `outputs=n` asks for a list of n results."""

    def __init__(self, opset: int, name: Callable[[str], str], place: Annotate) -> None:
        self.opset, self._name, self._place = opset, name, place

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.node, op_type)

    def node(
        self, op_type: str, *operands: Any, outputs: int | None = None, domain: str = "", **attributes: Any
    ) -> Any:
        if "axes" in attributes and "axes" not in onnx.defs.get_schema(op_type, self.opset).attributes:
            operands = (*operands, attributes.pop("axes"))
        inputs = [None if operand is None else self.value(operand) for operand in operands]
        node = ir.node(op_type, inputs, attributes, domain=domain, num_outputs=outputs or 1, name=self._name(op_type))
        for index, value in enumerate(node.outputs):
            value.name = self._name(op_type) if index else node.name
        results = list(self._place(node))
        return results if outputs else results[0]

    def value(self, operand: Any) -> ir.Value:
        if isinstance(operand, ir.Value):
            return operand
        array = np.asarray(operand)
        if array.dtype == np.float64 and not isinstance(operand, np.ndarray | np.generic):
            array = array.astype(np.float32)
        return self._constant(array)

    def again(self, node: ir.Node, *operands: Any, **attributes: Any) -> list[ir.Value]:
        """The same op on other operands."""
        return self.node(node.op_type, *operands, outputs=len(node.outputs), **{**node.attributes, **attributes})

    def rounded(self, product: ir.Value) -> ir.Value:
        """Keeps a GPU from fusing a product with the sum after it, which would round differently from a CPU."""
        return self.Max(product, float(np.finfo(np.float32).min))

    def divided(self, value: ir.Value, count: int) -> ir.Value:
        """TensorRT would multiply by the reciprocal of a divisor that it sees to be constant, which rounds twice."""
        return self.Div(value, self.Max(self.Min(value, 0.0), float(count)))

    def size(self, value: ir.Value, axis: int) -> ir.Value:
        return self.Gather(self.Shape(value), axis)

    def vector(self, *scalars: ir.Value | int) -> ir.Value:
        if not any(isinstance(item, ir.Value) for item in scalars):
            return self.value(np.array(scalars, np.int64))
        items = (self.Reshape(item, [1]) if isinstance(item, ir.Value) else [item] for item in scalars)
        return self.Concat(*items, axis=0)

    def body(self, inputs: Sequence[ir.Value], compute: Callable[..., Sequence[ir.Value]]) -> ir.Graph:
        """A subgraph whose outputs are `compute(op, *inputs)`."""
        graph = ir.Graph(inputs, [], nodes=[], name=self._name("body"))

        def place(node: ir.Node) -> Sequence[ir.Value]:
            graph.append(node)
            return node.outputs

        op = Ops(self.opset, self._name, place)
        graph.outputs.extend([op.Identity(result) for result in compute(op, *inputs)])
        return graph

    def argument(self, dtype: ir.DataType, rank: int) -> ir.Value:
        """An input for `body`."""
        return ir.val(self._name("argument"), dtype, [None] * rank)

    def _constant(self, array: np.ndarray[Any, Any]) -> ir.Value:
        return self.Constant(value=ir.tensor(array))


class OpsBefore(Ops):
    """New nodes go just before `anchor`, and stand for the same source node as `serves`, by default the anchor."""

    def __init__(
        self, model: ir.Model, anchor: ir.Node, annotate: Annotate | None = None, serves: ir.Node | None = None
    ) -> None:
        serves = serves or anchor
        stem = name_of(serves).partition("~")[0]

        def place(node: ir.Node) -> Sequence[ir.Value]:
            node.metadata_props.update(serves.metadata_props)
            set_origins(node, [chief_origin(serves)])
            anchor.prepend(node)
            return node.outputs if annotate is None else annotate(node)

        super().__init__(model.opset_imports[""], lambda kind: fresh_name(model.graph, f"{stem}/{kind}"), place)
        self._graph = model.graph

    def _constant(self, array: np.ndarray[Any, Any]) -> ir.Value:
        return add_constant(self._graph, array)
