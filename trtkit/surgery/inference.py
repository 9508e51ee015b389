"""A walk that also follows open sizes by symbols, and enters loops and branches. It changes no node."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from trtkit.errors import ShapeError
from trtkit.onnx.editing import (
    constant_of,
    is_op,
    name_of,
    needs,
    nested_nodes,
    static_shape,
    subgraphs,
    upstream,
    written,
)
from trtkit.onnx.patterns import source
from trtkit.onnx.propagate import NEVER_EVALUATED, SIZE_PREFIX, infer, run_alone, set_content
from trtkit.surgery.measuring import measure
from trtkit.surgery.sizes import Size, common_sizes, compute, result_sizes, sizes_of
from trtkit.tensors import Array

MOST_GROWTH = 1 << 20
_KEPT = {*NEVER_EVALUATED, "DynamicQuantizeLinear"}
_MOST_SIZES = 64  # in a tensor that may be a shape
_MEANINGLESS = ("", "?", "-1", "None")  # exporters put these names on sizes that have nothing in common


class Inference:
    """Sets each value's type and shape, with a symbol for each open size, and its content where that is fixed.

    Args:
        strict: Raise `ShapeError` for a node that is sure to run and cannot take its inputs.
        most_growth: The bytes by which a computed constant may outgrow what it is made from.
        weights: Compute large constants too, although no shape depends on them.

    Attributes:
        names: The model's name, if it has one, for the symbol of each size of an input.
    """

    def __init__(
        self, model: ir.Model, *, strict: bool = False, most_growth: int = MOST_GROWTH, weights: bool = False
    ) -> None:
        self.model, self.names = model, dict[Size, Size]()
        self._strict, self._most_growth, self._weights = strict, most_growth, weights
        self._symbols = (f"{SIZE_PREFIX}{serial}" for serial in itertools.count())
        self._partly_known: dict[ir.Value, Array] = {}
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
        stated = [value.shape for value in results]
        for value in results:  # a loop's body is walked several times
            value.shape = value.const_value = None
            self._partly_known.pop(value, None)
        if is_op(node, "If"):
            self._branch(node)
        elif is_op(node, "Loop"):
            self._loop(node)
        elif is_op(node, "Scan") and self.model.opset_imports[""] >= 9:
            self._scan(node)
        else:
            self._infer(node, stated)
        for value in results:
            self._set_sizes(value, sizes_of(value))
        if not node.domain:
            self._follow(node)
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
        shape = static_shape(value)
        if shape is None or math.prod(shape) > _MOST_SIZES or not isinstance(value.type, ir.TensorType):
            return None
        if not (value.type.dtype.is_integer() or value.type.dtype == ir.DataType.BOOL):
            return None
        return np.full(shape, None, object) if value.const_value is None else constant_of(value)

    def _infer(self, node: ir.Node, stated: Sequence[ir.Shape | None]) -> None:
        try:
            understood = infer(self.model, node)
        except ShapeError:
            if self._strict:
                raise
            for value in written(node):
                value.shape = None
            return
        results = written(node)
        if all(value.shape is not None and None not in (sizes_of(value) or ()) for value in results):
            return
        if node.inputs and not node.domain and results:
            _complete(results[0], result_sizes(node, [self._content(value) for value in node.inputs]))
        if not subgraphs(node) and any(None in (sizes_of(v) or [None] * (v.shape is None)) for v in results):
            for value, (dtype, sizes) in zip(results, measure(self.model, node) or (), strict=False):
                understood, value.type = True, value.type or ir.TensorType(dtype)
                _complete(value, sizes)
        if node.domain and not understood:  # such as a plugin, of which only the model can tell
            for value, shape in zip(results, stated, strict=True):
                own: dict[Size, Size] = {
                    name: symbol for symbol, name in self.names.items() if name not in (None, *_MEANINGLESS)
                }
                value.shape = shape
                if (sizes := sizes_of(value)) is not None:
                    value.shape = ir.Shape([s if isinstance(s, int) else own.get(s) for s in sizes])

    def _follow(self, node: ir.Node) -> None:
        """Compute the results, or what can be known of them."""
        operands, result = needs(node), node.outputs[0]
        if node.op_type in ("Shape", "Size"):
            if (sizes := sizes_of(operands[0])) is not None:
                sizes = sizes[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
                if node.op_type == "Shape":
                    self._know(result, np.array(sizes, object))
                elif (shape := static_shape(operands[0])) is not None:
                    set_content(result, np.array(math.prod(shape), np.int64))
        elif all(value.const_value is not None for value in operands):
            for value, array in zip(written(node), self._evaluate(node) or (), strict=False):
                set_content(value, array)
        elif node.op_type == "Concat" or not self._partly_known.keys().isdisjoint(operands):
            contents = {value: self._content(value) for value in operands}
            known = result.dtype is not None and all(content is not None for content in contents.values())
            if known and (content := compute(node, [value and contents[value] for value in node.inputs])) is not None:
                self._know(result, content)

    def _know(self, value: ir.Value, content: Array) -> None:
        if all(isinstance(size, int) for size in content.flat):
            set_content(value, content.astype(np.int64).astype((value.dtype or ir.DataType.INT64).numpy()))
        else:
            self._partly_known[value] = content

    def _evaluate(self, node: ir.Node) -> list[Array] | None:
        results, tensors = written(node), [value.const_value for value in needs(node) if value.const_value]
        if any(inner.domain or inner.op_type in _KEPT for inner in nested_nodes(node)):
            return None
        dtypes = [value.type.dtype for value in results if isinstance(value.type, ir.TensorType)]
        if len(dtypes) < len(results) or ir.DataType.STRING in (*dtypes, *(tensor.dtype for tensor in tensors)):
            return None
        given = sum(tensor.size for tensor in tensors)
        most = given + self._most_growth // max(dtype.numpy().itemsize for dtype in dtypes) if tensors else math.inf
        size = sum(math.prod(static_shape(value) or ()) for value in results)
        if size > most or (not self._weights and size > MOST_GROWTH // 16):
            return None
        operands = {value: array for value in needs(node) if (array := constant_of(value)) is not None}
        if (array := compute(node, [value and operands[value] for value in node.inputs])) is not None:
            arrays = [array]
        else:
            arrays = run_alone(self.model, node, {name_of(value): array for value, array in operands.items()}) or []
        # ONNX Runtime hands out the types that NumPy lacks as plain bytes.
        faithful = [array.dtype for array in arrays] == [dtype.numpy() for dtype in dtypes]
        return arrays if faithful and sum(array.size for array in arrays) <= most else None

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


def _complete(value: ir.Value, sizes: Sequence[Size] | None) -> None:
    known = sizes_of(value)
    if sizes is not None and (known is None or len(known) == len(sizes)):
        value.shape = ir.Shape([b if a is None else a for a, b in zip(known or sizes, sizes, strict=True)])
