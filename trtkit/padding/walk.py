"""The walk that pads each tensor whose length depends on the data, and rewrites what reads it."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from trtkit.errors import ShapeError
from trtkit.folding.propagate import Propagation
from trtkit.nms.operands import is_selection
from trtkit.onnx.editing import fresh_name, is_op, name_of, nested_nodes, reads, static_shape, written
from trtkit.onnx.exclusion import is_excluded, keep_out
from trtkit.onnx.inline import inline_if_settled
from trtkit.onnx.ops import Ops, OpsBefore
from trtkit.onnx.origins import chief_origin, set_origins
from trtkit.padding import branches, indexing, layout, rowwise, suppression
from trtkit.padding.arithmetic import count_of_trues, follow, measured
from trtkit.padding.editor import Editor, Shared
from trtkit.padding.nonzero import nonzero
from trtkit.padding.shapes import SHAPES
from trtkit.padding.values import UnprovenError
from trtkit.tensors import Array
from trtkit.trimming import Trimming

Rule = Callable[[Editor, ir.Node], list[ir.Value]]
# Gives what takes the place of a node that it matches, written as if nothing were padded.
Rewrite = Callable[[Ops, ir.Node], list[ir.Value] | None]

_SOURCES: dict[str, Rule] = {"NonZero": nonzero, "NonMaxSuppression": suppression.onnx_nms}
_RULES: dict[str, Rule] = {
    **_SOURCES,
    **dict.fromkeys(rowwise.ELEMENTWISE, rowwise.elementwise),
    **dict.fromkeys(rowwise.BATCHWISE, rowwise.batchwise),
    **dict.fromkeys(rowwise.REDUCTIONS, rowwise.reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax", "CumSum", "LayerNormalization"), rowwise.along_axis),
    **dict.fromkeys(("MatMul", "Gemm"), rowwise.matrix_product),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), layout.squeeze),
    **dict.fromkeys(("Reshape", "Flatten"), layout.reshape),
    **dict.fromkeys(("Expand", "ConstantOfShape"), layout.expand),
    **dict.fromkeys(("Gather", "GatherElements"), indexing.gather),
    **dict.fromkeys(("ScatterND", "ScatterElements"), indexing.scatter),
    "GatherND": indexing.gather_nd,
    "GridSample": rowwise.grid_sample,
    "Resize": rowwise.resize,
    "TopK": rowwise.top_k,
    "Transpose": layout.transpose,
    "Slice": layout.slice_,
    "Split": layout.split,
    "Concat": layout.concat,
    "Pad": layout.pad,
    "Tile": layout.tile,
    "Range": layout.range_,
}
_MOST_UNROLLED_NODES = 20_000
_MOST_PADDED_ELEMENTS = 1 << 28
_NEEDS_REAL_LENGTH = "the length of its input depends on the data, and it cannot work on a padded one"


class PaddingWalk(Propagation):
    """After `run`, `trimming` says how to cut the graph's outputs to their real lengths."""

    def __init__(self, model: ir.Model, rewrites: Sequence[Rewrite], *, may_be_empty: bool) -> None:
        super().__init__(model)
        self.trimming = Trimming()
        self._rewrites = rewrites
        self._shared = Shared(model, may_be_empty)
        self._values = self._shared.values
        self._trims = 0

    def run(self, input_shapes: Mapping[str, Sequence[int | None]]) -> None:
        super().run(input_shapes)
        self.trimming = self._add_length_outputs()

    def admit(self, value: ir.Value) -> None:
        self._values.by_data.add(value)
        self._values.name_sizes(value)

    def rewrite(self, node: ir.Node) -> Sequence[ir.Value] | None:
        for rewrite in () if any(map(is_excluded, nested_nodes(node))) else self._rewrites:
            if (results := rewrite(self._plain_ops(node, node), node)) is not None:
                return results
        if is_op(node, "If", "Loop"):
            results = inline_if_settled(node, self.visit, most_nodes=_MOST_UNROLLED_NODES) or self._without_branch(node)
        else:
            results = self._padded(node)
        if results is None:
            self._trim_inputs(node)
        return results or self._with_known_sizes(node)

    def annotate(self, node: ir.Node) -> Sequence[ir.Value]:
        """For a node on tensors as they are stored."""
        if node.meta.get("annotated_by") is not self:
            node.meta["annotated_by"] = self
            super().annotate(node)
            by_data = not is_op(node, "Shape", "Size") and not self._values.by_data.isdisjoint(reads(node))
            for value in written(node):
                self._values.name_sizes(value)
                if by_data or (value.const_value is None and not reads(node)):
                    self._values.by_data.add(value)
        return node.outputs

    def copy(self, before: ir.Node, value: ir.Value) -> ir.Value:
        copy = super().copy(before, value)
        if value in self._values.lengths:
            self._values.declare(copy, self._values.lengths[value])
        if value in self._values.followed:
            self._values.followed[copy] = self._values.followed[value]
        return copy

    def _plain_ops(self, anchor: ir.Node, serves: ir.Node) -> Ops:
        return OpsBefore(self.model, anchor, self.visit, serves)

    def _editor(self, anchor: ir.Node) -> Editor:
        return Editor(self._shared, OpsBefore(self.model, anchor, self.annotate))

    def _without_branch(self, node: ir.Node) -> list[ir.Value] | None:
        attempts = (
            lambda: branches.merge_twins(self._editor(node), node, functools.partial(self._plain_ops, node)),
            lambda: branches.compute_both(self._editor(node), node, self.visit),
        )
        for attempt in attempts if branches.is_small_branch(node) else ():
            trims, checks = self._trims, len(self._shared.checks)
            results = self._attempt(attempt)
            if results is not None and (trims, checks) == (self._trims, len(self._shared.checks)):
                return results
            self._drop_checks(checks)
        return None

    def _padded(self, node: ir.Node) -> list[ir.Value] | None:
        values, edit = self._values, self._editor(node)
        if is_selection(node):
            return self._attempt(lambda: suppression.selection(edit, node))
        padded = any(value in values.lengths for value in reads(node))
        if padded and is_op(node, "Shape", "Size"):
            return [self._holding(edit, measured(values, node), ir.DataType.INT64)]
        if node.domain or node.op_type not in _RULES or any(v.dtype in (None, ir.DataType.STRING) for v in reads(node)):
            return None
        if node.op_type in _SOURCES:
            applies = not is_excluded(node) and (padded or any(value.const_value is None for value in reads(node)))
        else:
            applies = padded or self._is_sized_by_data(node) or rowwise.is_large_open_top_k(edit, node)
        results = self._attempt(lambda: _RULES[node.op_type](edit, node)) if applies else None
        if results is None or any(math.prod(static_shape(value) or ()) > _MOST_PADDED_ELEMENTS for value in results):
            return None
        count_of_trues(values, node, results[0])
        return results

    def _is_sized_by_data(self, node: ir.Node) -> bool:
        sizes = (
            node.inputs
            if is_op(node, "Range", "ConstantOfShape")
            else node.inputs[1 : 2 if is_op(node, "Pad") else None]
        )
        return node.op_type in SHAPES and node.op_type != "Concat" and not self._values.by_data.isdisjoint(sizes)

    def _attempt(self, rewrite: Callable[[], list[ir.Value]]) -> list[ir.Value] | None:
        """One that fails leaves unused nodes behind."""
        checks = len(self._shared.checks)
        try:
            return rewrite()
        except (UnprovenError, ShapeError):
            self._drop_checks(checks)
            return None

    def _drop_checks(self, count: int) -> None:
        while len(self._shared.checks) > count:
            self._shared.checks.popitem()

    def _trim_inputs(self, node: ir.Node) -> None:
        for value in reads(node):
            if lengths := self._values.padding(value):
                self._trims += 1
                edit = self._editor(node)
                trimmed = edit.op.Slice(value, [0] * len(lengths), edit.vector(list(lengths.values())), list(lengths))
                trimmed.shape = ir.Shape([None if i in lengths else size for i, size in enumerate(value.shape or ())])
                self._values.name_sizes(trimmed)
                keep_out(trimmed.producer(), _NEEDS_REAL_LENGTH)
                for inner in nested_nodes(node):
                    for index in [index for index, read in enumerate(inner.inputs) if read is value]:
                        inner.replace_input_with(index, trimmed)

    def _with_known_sizes(self, node: ir.Node) -> list[ir.Value] | None:
        """Annotate a node that has no padded operand, and replace sizes that turn out not to depend on the data."""
        values = self._values
        self.annotate(node)
        with contextlib.suppress(UnprovenError):
            if is_op(node, *SHAPES) and static_shape(node.outputs[0]) is None:
                shape = SHAPES[node.op_type](values, node)
                for value in written(node) if not any(size.by_data for size in shape) else ():
                    values.declare(value, shape)
        with contextlib.suppress(UnprovenError):
            count_of_trues(values, node, node.outputs[0])
        if (contents := follow(self.model, values, node)) is None:
            return None
        sizes = [size for content in contents for size in content.flat]
        fixed, by_data = all(size.fixed is not None for size in sizes), any(size.by_data for size in sizes)
        if fixed or (not by_data and node.outputs[0] in values.by_data):
            edit = self._editor(node)
            return [self._holding(edit, content, v.dtype) for v, content in zip(node.outputs, contents, strict=True)]
        for value, content in zip(node.outputs, contents, strict=True):
            values.followed[value], value.shape = content, ir.Shape(content.shape)
        # Each size is computed once. TensorRT-RTX can fail to build a graph that takes one twice for a number.
        keys = (
            ("holds", v.dtype, content.shape, *content.flat) for v, content in zip(node.outputs, contents, strict=True)
        )
        earlier = [self._shared.made.setdefault(key, value) for key, value in zip(keys, node.outputs, strict=True)]
        return earlier if all(value.producer() is not node for value in earlier) else None

    def _holding(self, edit: Editor, content: Array, dtype: ir.DataType | None) -> ir.Value:
        assert dtype is not None
        if all(size.fixed is not None for size in content.flat):
            return edit.op.value(np.array([size.fixed for size in content.flat], dtype.numpy()).reshape(content.shape))
        value = edit.op.Cast(
            edit.op.Reshape(edit.vector(list(content.flat)), np.array(content.shape, np.int64)), to=dtype
        )
        self._values.followed[value] = content
        return value

    def _add_length_outputs(self) -> Trimming:
        graph = self.model.graph
        graph.append(end := ir.node("Identity", [graph.outputs[0]], name=fresh_name(graph, "lengths")))
        set_origins(end, [chief_origin(graph.outputs[0].producer() or end)])
        op = self._editor(end).op

        @functools.cache
        def output(value: ir.Value) -> str:
            graph.outputs.append(copy := op.Cast(value, to=ir.DataType.INT32))
            return name_of(copy)

        length_of = functools.cache(lambda size: output(size.value(op)))
        lengths = {
            name_of(value): {axis: length_of(size) for axis, size in self._values.lengths[value].items()}
            for value in list(graph.outputs)
            if value in self._values.lengths
        }
        checks = list(self._shared.checks.values())
        return Trimming(lengths, output(functools.reduce(op.And, checks)) if checks else None)
