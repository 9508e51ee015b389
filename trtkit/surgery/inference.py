"""A walk that also follows open sizes by symbols, and enters loops and branches. It changes no node."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from trtkit.errors import ShapeError
from trtkit.onnx.editing import constant_of, is_op, needs, static_shape, upstream, written
from trtkit.onnx.patterns import source
from trtkit.onnx.propagate import SIZE_PREFIX, set_content
from trtkit.surgery.constants import computed
from trtkit.surgery.rules import Found, likeness, result_types
from trtkit.surgery.sizes import MOST_SIZES, SIMPLE_OPS, Size, common_sizes, compute, result_dtype, sizes_of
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

    def annotate(self, node: ir.Node) -> Sequence[ir.Value]:
        results = written(node)
        stated = [sizes_of(value) if node.domain else None for value in results]
        for value in results:  # a loop's body is walked several times
            value.shape = value.const_value = None
            self._partly_known.pop(value, None)
        if not node.domain and self._follow(node):
            return node.outputs
        if is_op(node, "If"):
            self._branch(node)
        elif is_op(node, "Loop"):
            self._loop(node)
        elif is_op(node, "Scan") and self.model.opset_imports[""] >= 9:
            self._scan(node)
        elif not self._infer(node) and node.domain:  # such as a plugin, of which only the model can tell
            own: dict[Size, Size] = {name: s for s, name in self.names.items() if name not in (None, *_MEANINGLESS)}
            for value, sizes in zip(results, stated, strict=True):
                self._set_sizes(value, sizes and [size if isinstance(size, int) else own.get(size) for size in sizes])
        if all(value.const_value is not None for value in needs(node)):
            for value, array in zip(results, computed(self.model, node, self._most_growth) or (), strict=False):
                set_content(value, array)
        return node.outputs

    def _symbol_for(self, name: Size) -> str:
        known = (symbol for symbol, own in self.names.items() if own == name and name not in (None, *_MEANINGLESS))
        self.names[symbol := next(known, None) or next(self._symbols)] = name
        return str(symbol)

    def _set_sizes(self, value: ir.Value, sizes: Sequence[Size] | None) -> None:
        value.shape = None if sizes is None else ir.Shape([next(self._symbols) if s is None else s for s in sizes])

    def _content(self, value: ir.Value | None) -> Array | None:
        """Of a small tensor of integers or truths, with `None` for what is not known."""
        if value is None or value in self._partly_known:
            return None if value is None else self._partly_known[value]
        if not isinstance(value.type, ir.TensorType) or value.type.dtype not in _FOLLOWED:
            return None
        if (shape := static_shape(value)) is None or math.prod(shape) > MOST_SIZES:
            return None
        return np.full(shape, None, object) if value.const_value is None else constant_of(value)

    def _infer(self, node: ir.Node) -> bool:
        contents = [self._content(value) for value in node.inputs]
        if (key := likeness(node, contents)) is None or (found := self._alike.get(key)) is None:
            try:
                found = result_types(self.model, node, contents)
            except ShapeError:
                if self._strict:
                    raise
                found = [(value.type, None) for value in written(node)]
            if key is not None and found is not None:
                self._alike[key] = found
        for value, (kind, sizes) in zip(written(node), found or (), strict=False):
            value.type = copy.copy(kind)
            self._set_sizes(value, sizes)
        return found is not None

    def _follow(self, node: ir.Node) -> bool:
        """Settle a constant, or a step of the arithmetic on shapes, without asking ONNX."""
        result, dtype = node.outputs[0], ir.DataType.INT64
        if node.op_type == "Constant":
            if (tensor := node.attributes.get_tensor("value")) is not None:
                result.const_value, result.dtype, result.shape = tensor, tensor.dtype, ir.Shape(tensor.shape.numpy())
            return tensor is not None
        content = None
        if node.op_type == "Shape" and (sizes := sizes_of(node.inputs[0])) is not None:
            content = np.array(sizes[node.attributes.get_int("start", 0) : node.attributes.get_int("end")], object)
        elif node.op_type == "Size" and (shape := static_shape(needs(node)[0])) is not None:
            content = np.array(math.prod(shape))
        elif node.op_type in SIMPLE_OPS:
            contents = [self._content(value) for value in node.inputs]
            if all(value is None or known is not None for value, known in zip(node.inputs, contents, strict=True)):
                content, dtype = compute(node, contents), result_dtype(node)
        if content is None:
            return False
        if content.dtype == object and not all(isinstance(size, int) for size in content.flat):
            self._partly_known[result], result.dtype, result.shape = content, dtype, ir.Shape(content.shape)
        else:
            set_content(result, content.astype(np.int64).astype(dtype.numpy()))
        return True

    def _walk(self, body: ir.Graph, *, sure_to_run: bool = False) -> None:
        strict, self._strict = self._strict, self._strict and sure_to_run
        for node in body:
            self.annotate(node)
        self._strict = strict

    def _branch(self, node: ir.Node) -> None:
        bodies = [node.attributes[name].as_graph() for name in ("else_branch", "then_branch")]
        condition = constant_of(node.inputs[0])
        possible = bodies if condition is None else [bodies[bool(condition.item())]]
        for body in bodies:
            self._walk(body, sure_to_run=possible == [body])
        for value, one, other in zip(node.outputs, possible[0].outputs, possible[-1].outputs, strict=True):
            value.type = one.type or other.type or value.type
            self._set_sizes(value, common_sizes(sizes_of(one), sizes_of(other)))
            if one is other:
                value.const_value = one.const_value

    def _settle(self, body: ir.Graph, carried: Sequence[tuple[ir.Value | None, ir.Value, ir.Value, ir.Value]]) -> None:
        """Start from the shapes of the first turn, and open each size that a turn changes.

        Args:
            carried: For each variable: its start, the body's input and output, and the node's result.
        """
        held = [sizes_of(start) for start, *_ in carried]
        while True:
            for (start, inner, _, result), sizes in zip(carried, held, strict=True):
                inner.type = result.type = (start and start.type) or inner.type
                self._set_sizes(inner, sizes)
                self._set_sizes(result, sizes)
            self._walk(body)
            before, held = held, [common_sizes(s, sizes_of(c[2])) for s, c in zip(held, carried, strict=True)]
            if held == before:
                return

    def _loop(self, node: ir.Node) -> None:
        body, (limit, condition, *starts) = (
            node.attributes["body"].as_graph(),
            (*node.inputs, None)[: max(len(node.inputs), 2)],
        )
        for inner, dtype in zip(body.inputs, (ir.DataType.INT64, ir.DataType.BOOL), strict=False):
            inner.type = inner.type or ir.TensorType(dtype)
        self._settle(body, list(zip(starts, body.inputs[2:], body.outputs[1:], node.outputs, strict=False)))
        again = source(body.outputs[0])
        endless = _is_true(condition or again) and (_is_true(again) or again is body.inputs[1])
        endless = endless or (condition is None and again is body.inputs[1])
        count = self._content(limit) if endless else None
        turns = None if count is None else count.item()
        for inner, result in list(zip(body.outputs[1:], node.outputs, strict=True))[len(starts) :]:
            sizes, result.type = sizes_of(inner), inner.type or result.type
            self._set_sizes(
                result, None if sizes is None else [max(turns, 0) if isinstance(turns, int) else turns, *sizes]
            )

    def _scan(self, node: ir.Node) -> None:
        body, turns = node.attributes["body"].as_graph(), None
        states = len(node.inputs) - node.attributes.get_int("num_scan_inputs", 0)
        read, stacked = (
            node.attributes.get_ints(f"scan_{end}_axes") or itertools.repeat(0) for end in ("input", "output")
        )
        for outer, inner, axis in zip(node.inputs[states:], body.inputs[states:], read, strict=False):
            sizes, inner.type = sizes_of(outer), (outer and outer.type) or inner.type
            turns = sizes.pop(axis) if sizes else turns
            self._set_sizes(inner, sizes)
        self._settle(body, list(zip(node.inputs[:states], body.inputs, body.outputs, node.outputs, strict=False)))
        for inner, result, axis in zip(body.outputs[states:], node.outputs[states:], stacked, strict=False):
            if (sizes := sizes_of(inner)) is not None:
                sizes.insert(axis % (len(sizes) + 1), turns)
            result.type = inner.type or result.type
            self._set_sizes(result, sizes)


def _is_true(value: ir.Value | None) -> bool:
    return (array := constant_of(value)) is not None and bool(array.all())
