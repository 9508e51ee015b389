"""A walk that also follows open sizes by symbols, and enters loops and branches. It changes no node."""

from __future__ import annotations

import copy
import itertools
import math
import re
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from trtkit.errors import ShapeError
from trtkit.folding.propagate import SIZE_PREFIX, set_content
from trtkit.onnx.editing import constant_of, is_op, needs, static_shape, subgraphs, upstream, written
from trtkit.surgery.bodies import RULES
from trtkit.surgery.constants import computed
from trtkit.surgery.rules import Found, likeness, result_types
from trtkit.surgery.sizes import MOST_SIZES, SIMPLE_OPS, Size, compute, result_dtype, sizes_of
from trtkit.tensors import Array

_FOLLOWED = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
_MEANINGLESS = ("", "?", "-1", "None")  # exporters put these names on sizes that have nothing in common


class Inference:
    """Sets each value's type and shape, with a symbol for each open size, and its content where that is fixed.

    Args:
        strict: Raise `ShapeError` for a node that is sure to run and cannot take its inputs.
        most_growth: The bytes by which a constant may outgrow its operands. Without it only small ones are computed.

    Attributes:
        names: The model's name, if it has one, for the symbol of each size of an input.
    """

    def __init__(self, model: ir.Model, *, strict: bool = False, most_growth: int | None = None) -> None:
        self.model, self.names = model, dict[Size, Size]()
        self._strict, self._most_growth = strict, most_growth
        self._symbols = (f"{SIZE_PREFIX}{serial}" for serial in itertools.count())
        self._partly_known: dict[ir.Value, Array] = {}
        self._alike: dict[Hashable, list[Found]] = {}  # a model repeats its blocks
        for value in model.graph.inputs:
            if (sizes := sizes_of(value)) is not None:
                value.shape = ir.Shape([size if isinstance(size, int) else self._symbol_for(size) for size in sizes])

    def run(self, wanted: Iterable[ir.Value] | None = None) -> None:
        """With `wanted`, only those values and the constants are sure to be annotated."""
        nodes = list(self.model.graph)
        needed = set(nodes if wanted is None else upstream(nodes, wanted))
        for node in nodes:
            if node in needed or all(v.const_value is not None or v in self._partly_known for v in needs(node)):
                self.annotate(node)

    def run_for_constants(self) -> None:
        nodes = (node for node in self.model.graph if is_op(node, "Shape", "Size") or subgraphs(node))
        self.run(value for node in nodes for value in node.outputs)

    def annotate(self, node: ir.Node) -> Sequence[ir.Value]:
        results = written(node)
        stated = [sizes_of(value) if node.domain else None for value in results]
        for value in results:  # a loop's body is walked several times
            value.shape = value.const_value = None
            self._partly_known.pop(value, None)
        if not node.domain and self._follow(node):
            return node.outputs
        if is_op(node, *RULES) and (node.op_type != "Scan" or self.model.opset_imports[""] >= 9):
            RULES[node.op_type](self, node)
        elif not self._infer(node) and node.domain:  # such as a plugin, of which only the model can tell
            own: dict[Size, Size] = {name: s for s, name in self.names.items() if name not in (None, *_MEANINGLESS)}
            for value, sizes in zip(results, stated, strict=True):
                self.set_sizes(value, sizes and [size if isinstance(size, int) else own.get(size) for size in sizes])
        if all(value.const_value is not None for value in needs(node)):
            for value, array in zip(results, computed(self.model, node, self._most_growth) or (), strict=False):
                set_content(value, array)
        return node.outputs

    def in_own_terms(self, error: ShapeError) -> ShapeError:
        return ShapeError(re.sub(rf"{SIZE_PREFIX}\d+", lambda found: str(self.names.get(found[0]) or "?"), str(error)))

    def _symbol_for(self, name: Size) -> str:
        known = (symbol for symbol, own in self.names.items() if own == name and name not in (None, *_MEANINGLESS))
        self.names[symbol := next(known, None) or next(self._symbols)] = name
        return str(symbol)

    def set_sizes(self, value: ir.Value, sizes: Sequence[Size] | None) -> None:
        value.shape = None if sizes is None else ir.Shape([next(self._symbols) if s is None else s for s in sizes])

    def content(self, value: ir.Value | None) -> Array | None:
        """Of a small tensor of integers or truths, with `None` for what is not known."""
        if value is None or value in self._partly_known:
            return None if value is None else self._partly_known[value]
        if not isinstance(value.type, ir.TensorType) or value.type.dtype not in _FOLLOWED:
            return None
        if (shape := static_shape(value)) is None or math.prod(shape) > MOST_SIZES:
            return None
        return np.full(shape, None, object) if value.const_value is None else constant_of(value)

    def _infer(self, node: ir.Node) -> bool:
        contents = [self.content(value) for value in node.inputs]
        if (key := likeness(node, contents)) is None or (found := self._alike.get(key)) is None:
            try:
                found = result_types(self.model, node, contents)
            except ShapeError as error:
                if self._strict:
                    raise self.in_own_terms(error) from error
                found = [(value.type, None) for value in written(node)]
            if key is not None and found is not None:
                self._alike[key] = found
        for value, (kind, sizes) in zip(written(node), found or (), strict=False):
            value.type = copy.copy(kind)
            self.set_sizes(value, sizes)
        return found is not None

    def _follow(self, node: ir.Node) -> bool:
        """Settle a constant, or a step of the arithmetic on shapes, without asking ONNX."""
        result, dtype = node.outputs[0], ir.DataType.INT64
        if node.op_type == "Constant":
            if (attribute := node.attributes.get("value")) is not None:
                tensor = attribute.value  # as_tensor() checks its protocol, which takes longer than all the rest
                result.const_value, result.dtype, result.shape = tensor, tensor.dtype, ir.Shape(tensor.shape.numpy())
            return attribute is not None
        content = None
        if node.op_type == "Shape" and (sizes := sizes_of(node.inputs[0])) is not None:
            content = np.array(sizes[node.attributes.get_int("start", 0) : node.attributes.get_int("end")], object)
        elif node.op_type == "Size" and (shape := static_shape(needs(node)[0])) is not None:
            content = np.array(math.prod(shape))
        elif node.op_type in SIMPLE_OPS:
            contents = [self.content(value) for value in node.inputs]
            if all(value is None or known is not None for value, known in zip(node.inputs, contents, strict=True)):
                content, dtype = compute(node, contents), result_dtype(node)
        if content is None:
            return False
        if content.dtype == object and not all(isinstance(size, int) for size in content.flat):
            self._partly_known[result], result.dtype, result.shape = content, dtype, ir.Shape(content.shape)
        else:
            set_content(result, content.astype(np.int64).astype(dtype.numpy()))
        return True

    def visit(self, body: Iterable[ir.Node], *, sure_to_run: bool = False) -> None:
        strict, self._strict = self._strict, self._strict and sure_to_run
        for node in body:
            self.annotate(node)
        self._strict = strict
