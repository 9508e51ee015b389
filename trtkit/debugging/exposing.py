"""Choose the inner tensors of a source model that can be compared, and make them outputs of it.

An output keeps its name, layout and length through every rewrite, so the two sides of a pair hold one value by
construction. Names alone prove nothing: tf2onnx leaves a name on a tensor whose axes it has moved.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from trtkit.graph.bounds import TensorBounds
from trtkit.onnx.editing import editable_copy, name_of, reads, static_shape, written
from trtkit.onnx.origins import Origin, origins
from trtkit.shape_plans import ShapePlan, envelope
from trtkit.tensors import TensorSpec, public_name
from trtkit.tf.graph import TfGraph, producer

_SELECTING = ("NonMaxSuppression", "TopK", "NonZero", "Compress", "Unique", "SelectBoxes")
_MERGED = "the conversion merges it away, or computes it once as a constant"
_SELECTED = "its rows follow a selection such as NMS, so they may differ in order and number"
_NO_FLOATS, _NESTED = "it holds no floats", "it lies in a loop or a branch"
_AMBIGUOUS = "another tensor goes by its name"
_BYTES = 4


class Tensor(NamedTuple):
    name: str
    op: str
    depth: int  # the most nodes between an input and it
    lineage: int  # a bit for it and for each tensor that it is made from
    bit: int
    size: int | None  # in bytes
    selected: bool = False  # whether its rows follow a selection, so that they do not pair by position


class _Found(NamedTuple):
    name: str
    op: str
    sources: Sequence[str]
    selects: bool
    unfit: str | None
    result: ir.Value | None  # one of its size in the converted graph


class Exposer:
    """`lowered` is the model as its plain conversion has it.

    Attributes:
        tensors: Those that can be compared, by depth.
        outputs: The model's own, by their public names.
        left_out: How many others there are, by reason.
    """

    def __init__(self, source: Any, lowered: ir.Model, shapes: ShapePlan) -> None:
        self._source, self._specs = source, dict[str, TensorSpec]()
        if isinstance(source, TfGraph):
            found, ends = list(self._in_tensorflow(lowered)), dict(source.output_tensors)
        else:
            found, ends = list(_in_onnx(source, lowered)), {public_name(v.name): v.name for v in source.graph.output}
        ends = {name: public_name(tensor) for name, tensor in ends.items()}
        uses = Counter([*shapes, *(public_name(tensor.name) for tensor in found)])
        uses.update(name for name, tensor in ends.items() if name != tensor)
        bounds = TensorBounds(lowered, {name: envelope(planned) for name, planned in shapes.items()})

        known: dict[str, Tensor] = {}
        selected: set[str] = set()
        self._names, self.tensors, self.left_out = dict[str, str](), list[Tensor](), Counter[str]()
        for own, op, sources, selects, unfit, result in found:
            name, before = public_name(own), [known[s] for s in map(public_name, sources) if s in known]
            if not before and shapes.keys().isdisjoint(map(public_name, sources)) and sources != [""]:
                continue  # a weight
            if selects or not selected.isdisjoint(sources):
                selected.add(own)
            reason = _SELECTED if own in selected else unfit or (_AMBIGUOUS if uses[name] > 1 else None)
            bit = 0 if reason or name in ends.values() else 1 << len(self.tensors)
            lineage = bit
            for tensor in before:
                lineage |= tensor.lineage
            depth = max((tensor.depth for tensor in before), default=0) + (op not in ("Identity", "Placeholder"))
            known[name] = Tensor(name, op, depth, lineage, bit, _size(result, bounds) if bit else None, own in selected)
            if bit:
                self.tensors.append(known[name])
                self._names[name] = own
            elif reason and name not in ends.values() and op not in ("Identity", "Placeholder"):
                self.left_out[reason] += 1
        self.tensors.sort(key=lambda tensor: tensor.depth)
        constant = Tensor("", "", 0, 0, 0, None)
        self.outputs = [known.get(tensor, constant)._replace(name=name) for name, tensor in ends.items()]

    def exposed(self, tensors: Sequence[Tensor]) -> Any:
        source, names = self._source, {tensor.name: self._names[tensor.name] for tensor in tensors}
        if not names:
            return source
        if isinstance(source, TfGraph):
            specs = {name: self._specs[own] for name, own in names.items()}
            return dataclasses.replace(
                source, outputs={**source.outputs, **specs}, output_tensors={**source.output_tensors, **names}
            )
        (model := onnx.ModelProto()).CopyFrom(source)
        model.graph.output.extend(onnx.ValueInfoProto(name=own) for own in names.values())
        return model

    def _in_tensorflow(self, lowered: ir.Model) -> Iterator[_Found]:
        from trtkit.surgery.tf_ends import in_order
        from trtkit.tf.runtime import import_structure

        groups: dict[Origin, list[tuple[ir.Node, set[Origin]]]] = {}
        for node in lowered.graph:
            for origin in (group := set(origins(node))):
                groups.setdefault(origin, []).append((node, group))
        inputs = set(map(producer, self._source.input_tensors.values()))
        for op, operands, is_nested in in_order(import_structure(self._source.graph_def)):
            nodes = groups.get(Origin(op.name, op.type), [])
            # One that nothing reads, such as a batch norm's statistics, may have no counterpart in ONNX.
            for tensor in (t for t in op.outputs if t.consumers() or t.name in self._source.output_tensors.values()):
                users = {Origin(user.name, user.type) for user in _users(tensor)}
                merged = not nodes or any(not users.isdisjoint(group) for _, group in nodes)
                unfit = _NESTED if is_nested else _MERGED if merged else None
                unfit = unfit if tensor.dtype.is_floating else _NO_FLOATS
                if not unfit:
                    shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
                    self._specs[tensor.name] = TensorSpec(tensor.dtype.base_dtype.as_numpy_dtype().dtype, shape)
                sources = [""] if op.name in inputs else [t.name for t in operands]
                selects = op.type == "Where" or any(word in op.type for word in _SELECTING)
                yield _Found(tensor.name, op.type, sources, selects, unfit, nodes[-1][0].outputs[0] if nodes else None)


def _in_onnx(source: onnx.ModelProto, lowered: ir.Model) -> Iterator[_Found]:
    kept = {name_of(value): value for node in lowered.graph for value in written(node)}
    own = {public_name(name): name for node in source.graph.node for name in node.output}
    stated = {name for node in source.graph.node for name in node.output}
    for node in editable_copy(source).graph:
        for value in written(node):
            name, result = name_of(value), kept.get(name_of(value))
            floats = result is not None and result.dtype is not None and result.dtype.is_floating_point()
            unfit = _MERGED if result is None else None if floats else _NO_FLOATS
            if name not in stated and not (value.is_graph_output() and name in own):
                unfit = "it lies in a function"
            sources = list(map(name_of, reads(node)))
            yield _Found(name, node.op_type, sources, node.op_type in _SELECTING, unfit, result)


def _users(tensor: Any) -> Iterator[Any]:
    for user in tensor.consumers():
        yield from _users(user.outputs[0]) if user.type == "Identity" else [user]


def _size(value: ir.Value | None, bounds: TensorBounds) -> int | None:
    if value is None:
        return None
    if (shape := static_shape(value)) is None and (planned := bounds.shape(value)) is not None:
        shape = planned.max
    return None if shape is None else _BYTES * math.prod(shape)


def in_groups(tensors: Sequence[Tensor], most_bytes: int) -> list[list[Tensor]]:
    """One of unknown size counts as the largest."""
    largest = max((tensor.size or 0 for tensor in tensors), default=0)
    groups: list[list[Tensor]] = []
    room = -1
    for tensor in tensors:
        size = largest if tensor.size is None else tensor.size
        if size > room:
            groups.append([])
            room = most_bytes
        groups[-1].append(tensor)
        room -= size
    return groups
