"""Fold a model's main graph on the protobuf itself, since reading it all into onnx-ir takes longer than the rest.

What follows from the weights alone is computed in one run. Only the nodes behind a `Shape` are walked one by one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import onnx
import onnx_ir as ir

from trtkit.errors import RunError
from trtkit.mapped import PackedModel
from trtkit.onnx.editing import name_of, written
from trtkit.onnx.external import is_external
from trtkit.onnx.session import Session
from trtkit.surgery.constants import KEPT, is_known, most_elements
from trtkit.surgery.inference import Inference
from trtkit.surgery.rules import follows_onnx
from trtkit.surgery.sizes import MOST_SIZES

_TYPES = onnx.TensorProto
_NUMPY_TYPES = {*range(_TYPES.FLOAT, _TYPES.COMPLEX64)} - {_TYPES.STRING}
_FAILURES = (RunError, ValueError, onnx.shape_inference.InferenceError, ir.serde.SerdeError)
_MEASURING = ("Shape", "Size")
_WITH_BODIES = {"If", "Loop", "Scan", "SequenceMap"}


class Batch:
    """Folds as much as it can when it is made.

    Attributes:
        results: The constants that the remaining nodes take, by name.
        is_complete: Whether that is all. Bodies, functions, mapped weights and constant outputs need onnx-ir.
    """

    def __init__(self, source: onnx.ModelProto, most_growth: int) -> None:
        self._source, graph = source, source.graph
        self._nodes = [(node, node.op_type, node.input[:], node.output[:]) for node in graph.node]
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self.is_complete = not (
            source.functions or graph.sparse_initializer or any(map(is_external, graph.initializer))
        )
        self._folded: set[int] = set()
        self.results: dict[str, onnx.TensorProto] = {}
        try:
            left = self._compute(self._candidates(), most_growth)
            if self.is_complete and (left or any(op_type in _MEASURING for _, op_type, _, _ in self._nodes)):
                self._walk(left, most_growth)
        except _FAILURES:  # the walk over the whole model leaves out just the node at fault
            self.is_complete, self.results = False, {}

    def _candidates(self) -> list[int]:
        constant = {"", *(name for name, tensor in self._weights.items() if not is_external(tensor))}
        defined, found = {*constant, *(value.name for value in self._source.graph.input)}, []
        for index, (node, op_type, inputs, outputs) in enumerate(self._nodes):
            if op_type in _WITH_BODIES or not defined.issuperset(inputs):
                self.is_complete = False
            elif node.domain:
                self.is_complete &= not any(attribute.HasField("g") or attribute.graphs for attribute in node.attribute)
            elif constant.issuperset(inputs) and op_type not in KEPT:
                constant.update(outputs)
                if op_type == "Constant" and [a.name for a in node.attribute if not is_external(a.t)] == ["value"]:
                    self._weights[outputs[0]] = self.results[outputs[0]] = node.attribute[0].t
                    self._folded.add(index)
                else:
                    found.append(index)
            defined.update(outputs)
        self.is_complete &= all(v.name in defined and v.name not in constant for v in self._source.graph.output)
        return found

    def _compute(self, candidates: list[int], most_growth: int) -> set[int]:
        """Gives those whose size or type does not allow it."""
        if not candidates:
            return set()
        inferred = onnx.shape_inference.infer_shapes(self._part(candidates, ())).graph.value_info
        types = {value.name: value.type.tensor_type for value in inferred}
        sizes = {name: math.prod(t.dims) for name, t in self._weights.items() if t.data_type in _NUMPY_TYPES} | {"": 0}
        chosen, left = [], set()
        for index in candidates:
            _, _, inputs, outputs = self._nodes[index]
            made = {name: _elements(types.get(name)) for name in outputs if name}
            if made and min(made.values()) >= 0 and all(name in sizes for name in inputs):
                dtypes = [ir.DataType(types[name].elem_type) for name in made]
                if sum(made.values()) <= most_elements([sizes[name] for name in set(inputs)], dtypes, most_growth):
                    sizes |= made
                    chosen.append(index)
            else:
                left.add(index)
        taken = self._leave_out(chosen)
        if wanted := [name for index in chosen for name in self._nodes[index][3] if name and name in taken]:
            part = self._part(chosen, wanted)
            feed = {value.name: onnx.numpy_helper.to_array(self._weights[value.name]) for value in part.graph.input}
            arrays = Session(PackedModel(part.SerializeToString()), brief_use=True).run(feed)
            self.results |= {name: onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()}
        self._weights |= self.results
        return left

    def _walk(self, left: set[int], most_growth: int) -> None:
        """Up to the first node that needs more than ONNX's rules, these give the shapes at once."""
        early, late, behind = [], [], set[str]()
        for index, (node, op_type, inputs, outputs) in enumerate(self._nodes):
            if index in left or op_type in _MEASURING or not behind.isdisjoint(inputs) or not follows_onnx(node):
                behind.update(filter(None, outputs))
                late.append(index)
            else:
                early.append(index)
        early, late = ([index for index in indices if index not in self._folded] for indices in (early, late))
        graph, start, rest = self._source.graph, self._part(early, ()), self._part(late, ())
        start.graph.input.extend(value for value in graph.input if value.name not in self._weights)
        for dim in (
            dim for value in start.graph.input for dim in value.type.tensor_type.shape.dim if dim.dim_value < 0
        ):
            dim.Clear()
        inferred = onnx.shape_inference.infer_shapes(start).graph
        types = {value.name: value for value in (*inferred.input, *inferred.value_info)}
        taken = dict.fromkeys(name for index in late for name in self._nodes[index][2] if name and name not in behind)
        rest.graph.input.extend(types.get(n) or onnx.ValueInfoProto(name=n) for n in taken if n not in self._weights)
        plugged = {name for node in rest.graph.node if node.domain for name in node.output}
        rest.graph.value_info.extend(v for v in (*graph.value_info, *graph.output) if v.name in plugged)

        model = ir.from_proto(rest)
        for value in model.graph.inputs:
            if value.name in self._weights:
                value.const_value = ir.serde.deserialize_tensor(self._weights[value.name])
        Inference(model, most_growth=most_growth).run_for_constants()
        known = {i: written(node) for i, node in zip(late, model.graph, strict=True) if is_known(node)}
        if any(value.name == output.name for values in known.values() for value in values for output in graph.output):
            self.is_complete = False
            return
        needed = self._leave_out(known)
        for value in (value for values in known.values() for value in values):
            if value.name in needed and value.const_value is not None:
                self.results[name_of(value)] = ir.serde.serialize_tensor(value.const_value)

    def _leave_out(self, indices: Iterable[int]) -> set[str]:
        """Gives the names that the remaining nodes take."""
        self._folded.update(indices)
        return {name for i, (_, _, inputs, _) in enumerate(self._nodes) if i not in self._folded for name in inputs}

    def _part(self, indices: list[int], outputs: Iterable[str]) -> onnx.ModelProto:
        """Large weights are fed to it, so that they are not copied."""
        part = onnx.ModelProto(ir_version=max(self._source.ir_version, 4), opset_import=self._source.opset_import)
        part.graph.node.extend(self._nodes[index][0] for index in indices)
        part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        for name in dict.fromkeys(name for index in indices for name in self._nodes[index][2]):
            if (tensor := self._weights.get(name)) is None:
                continue
            if math.prod(tensor.dims) > MOST_SIZES:
                part.graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
            else:
                _add_weight(part.graph, name, tensor)
        return part

    def folded(self) -> onnx.ModelProto:
        """The result, if it `is_complete`."""
        needed, kept = {value.name for value in self._source.graph.output}, set()
        for index in reversed(range(len(self._nodes))):
            if index not in self._folded and not needed.isdisjoint(outputs := self._nodes[index][3]):
                needed.update(filter(None, [*self._nodes[index][2], *outputs]))
                kept.add(index)
        (model := onnx.ModelProto()).CopyFrom(self._source)
        graph, model.ir_version = model.graph, max(model.ir_version, 4)
        for field, stays in (
            (graph.node, [index in kept for index in range(len(self._nodes))]),
            (graph.input, [value.name not in self._weights for value in graph.input]),
            (graph.initializer, [tensor.name in needed for tensor in graph.initializer]),
            (graph.value_info, [value.name in needed for value in graph.value_info]),
        ):
            for index in reversed(range(len(stays))):
                if not stays[index]:
                    del field[index]
        for name, tensor in self.results.items():
            if name in needed:
                _add_weight(graph, name, tensor)
        return model


def _add_weight(graph: onnx.GraphProto, name: str, tensor: onnx.TensorProto) -> None:
    (weight := graph.initializer.add()).CopyFrom(tensor)
    weight.name = name


def _elements(tensor: onnx.TypeProto.Tensor | None) -> int:
    """-1 if that is not known, or NumPy cannot hold them."""
    if tensor is None or tensor.elem_type not in _NUMPY_TYPES or not tensor.HasField("shape"):
        return -1
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    return -1 if min(sizes, default=0) < 0 else math.prod(sizes)
