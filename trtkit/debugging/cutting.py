"""Take some nodes of an ONNX model as a model of their own, fed with the tensors that they really get."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from trtkit.errors import ShapeError
from trtkit.folding.propagate import Propagation
from trtkit.graph.partition import Part, extract, make_part
from trtkit.onnx.editing import editable_copy, name_of, reads, upstream, written
from trtkit.onnx.packing import pack
from trtkit.onnx.session import Session
from trtkit.tensors import Arrays, public_name

_LARGEST_SIZES = 64


class Case(NamedTuple):
    nodes: Sequence[ir.Node]
    model: onnx.ModelProto
    feed: Arrays


class Cutter:
    def __init__(self, source: onnx.ModelProto, feed: Arrays) -> None:
        self._model = model = editable_copy(source)
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
        self._declared = {name_of(value): value.shape for value in model.graph.inputs}
        with contextlib.suppress(ShapeError):  # which may be the very fault
            Propagation(model).run({name: array.shape for name, array in feed.items()})
        self.whole = Case(list(model.graph), source, feed)

    def cut(self, case: Case, nodes: Sequence[ir.Node]) -> Case:
        """Some of the nodes of `case`. Raises `RunError` if ONNX Runtime cannot compute what they take."""
        part = make_part(nodes, in_engine=False)
        used = {value for node in nodes for value in reads(node)}
        outputs = [value for value in part.outputs if value not in used or value.is_graph_output()]
        outputs = outputs or written(nodes[-1])
        known = self._computed(case, part.inputs)
        model = extract(self._model, Part(False, part.nodes, part.inputs, tuple(outputs)))
        for value in (value for node in model.graph for value in node.outputs):
            # The sizes that were inferred hold for this feed alone.
            ranked = value.is_graph_output() and value.shape is not None
            value.shape = ir.Shape([None] * len(value.shape or ())) if ranked else None
        feed = {}
        for original, value in zip(part.inputs, list(model.graph.inputs), strict=True):
            array = known[name := public_name(name_of(value))]
            if not original.is_graph_input():
                tensor = ir.tensor(array, name=value.name)
                value.dtype, value.shape, value.const_value = tensor.dtype, ir.Shape(array.shape), None
                if original.const_value is not None or (array.dtype == "int64" and array.size <= _LARGEST_SIZES):
                    model.graph.inputs.remove(value)  # sizes and axes must be known when an engine is built
                    value.const_value = tensor
                    model.graph.register_initializer(value)
                    continue
            else:
                value.shape = self._declared[name_of(value)] or value.shape
            feed[name] = array
        return Case(nodes, ir.to_proto(model), feed)

    def _computed(self, case: Case, values: Sequence[ir.Value]) -> Arrays:
        """From the inputs of `case` where they suffice, so that less is run as it shrinks."""
        known = self.whole.feed | case.feed
        missing = tuple(value for value in values if public_name(name_of(value)) not in known)
        if not (nodes := upstream(self._model.graph, missing, lambda value: public_name(name_of(value)) in known)):
            return known
        part = make_part(nodes, in_engine=False)
        session = Session(pack(extract(self._model, Part(False, part.nodes, part.inputs, missing))), brief_use=True)
        results = session.run({name: known[public_name(name)] for name in part.names[0]})
        return known | {public_name(name): array for name, array in results.items()}


def ancestry(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """The last of these nodes, and those of them that it depends on."""
    return upstream(nodes, nodes[-1].outputs)
