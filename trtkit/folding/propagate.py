"""Work out every value's type and shape, and its content where no feed can change it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from trtkit.errors import RunError, ShapeError, brief
from trtkit.mapped import PackedModel
from trtkit.onnx.editing import (
    OWN_DOMAIN,
    as_tensor,
    constant_of,
    discard,
    helper_node,
    is_op,
    name_of,
    needs,
    replace_value,
    static_shape,
    subgraphs,
    written,
)
from trtkit.onnx.inline import inline_if_settled
from trtkit.onnx.opaque import is_tensorflow
from trtkit.onnx.origins import describe
from trtkit.onnx.pooling import POOLS, without_disputed_windows
from trtkit.onnx.session import Session, open_session
from trtkit.tensors import Array, Arrays

# Random ops must draw anew, and TensorRT needs to see quantisation.
NEVER_EVALUATED = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"),
    *("Dropout", "QuantizeLinear", "DequantizeLinear"),
}
_WINDOWED = ("Conv", *POOLS)
_PICKING = ("Cast", "Identity", "Slice", "Gather", "Squeeze", "Unsqueeze")
_SIZE_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_OPEN = -1
SIZE_PREFIX = "trtkit_size_"
_MOST_GROWTH = 1 << 20  # elements by which a computed constant may outgrow its inputs
_LARGEST_SHAPE_OPERAND = 64
# Gives a shape for a result of TensorFlow, whose sizes may depend on the data.
Suppose = Callable[[ir.Value], Sequence[int]]


class Propagation:
    """One walk over the main graph, which annotates its values. Raises `ShapeError` if the model rejects the shapes."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.replaced: dict[ir.Value, ir.Value] = {}
        self._partly_known: dict[ir.Value, Array] = {}

    def run(self, input_shapes: Mapping[str, Sequence[int | None]]) -> None:
        for value in self.model.graph.inputs:
            value.shape = ir.Shape(input_shapes[name_of(value)])
            self.admit(value)
        for node in list(self.model.graph):
            self.visit(node)

    def admit(self, value: ir.Value) -> None:
        """Called with each of the graph's inputs."""

    def rewrite(self, node: ir.Node) -> Sequence[ir.Value] | None:
        """What takes the place of a node's outputs, if anything. It must be annotated already."""
        return None

    def visit(self, node: ir.Node) -> Sequence[ir.Value]:
        if (results := self.rewrite(node)) is None:
            return self.annotate(node)
        for old, new in zip(node.outputs, results, strict=True):
            self.replaced[old] = new
            if old.is_graph_output():
                self._replace_output(node, old, new)
            else:
                old.replace_all_uses_with(new)
        discard(node)
        return results

    def annotate(self, node: ir.Node) -> Sequence[ir.Value]:
        infer(self.model, node)
        arrays = _follow_sizes(self.model, node, self._partly_known) or evaluate(self.model, node, {})
        for value, array in zip(written(node), arrays or (), strict=False):
            set_content(value, array)
        return node.outputs

    def copy(self, before: ir.Node, value: ir.Value) -> ir.Value:
        node = helper_node(before, "Identity", [value], None)
        before.prepend(node)
        return self.annotate(node)[0]

    def _replace_output(self, node: ir.Node, old: ir.Value, new: ir.Value) -> None:
        copy = self.copy(node, new)
        old.shape = copy.shape
        replace_value(old, copy)


class Inlining(Propagation):
    """Settled branches, and loops that run once, give way to their bodies."""

    def rewrite(self, node: ir.Node) -> Sequence[ir.Value] | None:
        return inline_if_settled(node, self.visit, most_nodes=0)


class _Supposing(Inlining):
    def __init__(self, model: ir.Model, suppose: Suppose | None) -> None:
        super().__init__(model)
        self._suppose = suppose

    def annotate(self, node: ir.Node) -> Sequence[ir.Value]:
        for value in super().annotate(node):
            if self._suppose and is_tensorflow(node) and value.shape is not None:
                value.shape = ir.Shape(self._suppose(value))
        return node.outputs


def probe(
    model: ir.Model, input_shapes: Mapping[str, Sequence[int | None]], suppose: Suppose | None = None
) -> dict[str, ir.Value]:
    """Each value as it would be for these input shapes. The model stays as it is."""
    copy = model.clone()
    walk = _Supposing(copy, suppose)
    values = ir.convenience.create_value_mapping(copy.graph, include_subgraphs=False)
    walk.run(input_shapes)
    replaced = {name: walk.replaced.get(value, value) for name, value in values.items()}
    return replaced | ir.convenience.create_value_mapping(copy.graph, include_subgraphs=False)


def set_content(value: ir.Value, array: Array) -> None:
    value.const_value = as_tensor(array, value.name)
    value.dtype, value.shape = value.const_value.dtype, ir.Shape(array.shape)


def infer(model: ir.Model, node: ir.Node) -> bool:
    """Annotate the results, and tell whether any rule applied."""
    if is_tensorflow(node):
        from trtkit.tf.piece import annotate

        annotate(node)
        return True
    known = all(value.type is not None for value in needs(node))
    version = model.opset_imports.get(node.domain, 1)
    inferred: dict[str, onnx.TypeProto] = {}
    if known and onnx.defs.has(node.op_type, version, node.domain):
        inferred = _infer_with_onnx(model, node, onnx.defs.get_schema(node.op_type, version, node.domain))
    elif known and node.domain == OWN_DOMAIN:
        inferred = _infer_selection(node)
    elif known:
        inferred = _infer_with_onnxruntime(model, node)

    for value in written(node):
        found = inferred.get(name_of(value), onnx.TypeProto())
        value.type = ir.serde.deserialize_type_proto_for_type(found) or value.type
        shape = ir.serde.deserialize_type_proto_for_shape(found)
        if shape is not None and is_op(node, *POOLS):
            shape = ir.Shape(without_disputed_windows(node, shape.dims))
        # A stated shape may be stale, so it counts only where inference is known to give up.
        value.shape = _merged(shape, value.shape if subgraphs(node) else None)
    _check_sizes(node)
    return bool(inferred)


def _merged(inferred: ir.Shape | None, stated: ir.Shape | None) -> ir.Shape | None:
    sources = [shape for shape in (inferred, stated) if shape is not None]
    if not sources:
        return None
    axes = zip(*(shape for shape in sources if len(shape) == len(sources[0])), strict=True)
    return ir.Shape([next((size for size in sizes if isinstance(size, int)), _own_name(sizes[0])) for sizes in axes])


def _own_name(size: int | ir.SymbolicDim) -> str | None:
    """A name that a walk gave to a size shows it to equal others. A name from the model promises nothing."""
    return str(size) if str(size).startswith(SIZE_PREFIX) else None


def _infer_with_onnx(model: ir.Model, node: ir.Node, schema: onnx.defs.OpSchema) -> dict[str, onnx.TypeProto]:
    operands = {
        name_of(value): ir.serde.serialize_tensor(value.const_value)
        for value in needs(node)
        if value.const_value is not None and value.const_value.size <= _LARGEST_SHAPE_OPERAND
    }
    try:
        return onnx.shape_inference.infer_node_outputs(
            schema,
            ir.serde.serialize_node(node),
            {name_of(value): ir.serde.serialize_value(value).type for value in needs(node)},
            operands,
            opset_imports=_opsets(model),
            ir_version=model.ir_version,
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        # A branch that does not suit these shapes may never be taken.
        if "[ShapeInferenceError]" in str(error) and not subgraphs(node):
            raise conflict(node, brief(str(error).rpartition("[ShapeInferenceError]")[2])) from error
        return {}


def _infer_selection(node: ir.Node) -> dict[str, onnx.TypeProto]:
    """For `SelectBoxes`, whose sizes ONNX cannot see through its function's branches."""
    boxes, total = needs(node)[0].shape, constant_of(node.inputs[4])
    batch = boxes[0] if boxes and isinstance(boxes[0], int) else None
    table = [batch, None if total is None else int(total)]
    integer, real = onnx.TensorProto.INT64, onnx.TensorProto.FLOAT
    types = map(onnx.helper.make_tensor_type_proto, (integer, integer, real, integer), (table, table, table, [batch]))
    return dict(zip(map(name_of, node.outputs), types, strict=True))


def _infer_with_onnxruntime(model: ir.Model, node: ir.Node) -> dict[str, onnx.TypeProto]:
    """For the ops that ONNX Runtime adds to the standard."""
    inferred = {}
    with contextlib.suppress(RunError):
        for output in open_session(alone(model, node), brief_use=True).get_outputs():
            if output.type.startswith("tensor("):
                dtype = onnx.TensorProto.DataType.Value(output.type[len("tensor(") : -1].upper())
                # It gives [] both for a scalar and for an unknown rank.
                inferred[output.name] = onnx.helper.make_tensor_type_proto(dtype, output.shape or None)
    return inferred


def _check_sizes(node: ir.Node) -> None:
    """Conflicts that ONNX's inference lets through."""
    if not is_op(node, "Reshape", *_WINDOWED) or node.inputs[0] is None:
        return
    before, after = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    if before is None or after is None:
        return
    if node.op_type == "Reshape":
        if math.prod(before) != math.prod(after):
            raise conflict(node, f"it reshapes to {after}")
    elif min(after[2:]) < 1:
        raise conflict(node, "its window is larger than its input")
    elif node.op_type == "Conv" and node.inputs[1] is not None and (weights := static_shape(node.inputs[1])):
        channels = weights[1] * node.attributes.get_int("group", 1)
        if before[1] != channels:
            raise conflict(node, f"it takes {channels} channels")


def conflict(node: ir.Node, cause: str) -> ShapeError:
    shapes = ", ".join(str(value.shape) for value in needs(node))
    return ShapeError(f"node {describe(node)} cannot take inputs of shapes {shapes}: {cause.rstrip('.')}")


def evaluate(model: ir.Model, node: ir.Node, stand_ins: Mapping[ir.Value, Array]) -> list[Array] | None:
    operands = {name_of(value): value.const_value for value in needs(node) if value not in stand_ins}
    if node.domain or node.op_type in NEVER_EVALUATED or subgraphs(node) or None in operands.values():
        return None
    if not all(isinstance(value.type, ir.TensorType) for value in written(node)):
        return None
    arrays = {name: tensor.numpy() for name, tensor in operands.items() if tensor is not None}
    arrays |= {name_of(value): array for value, array in stand_ins.items()}
    size = sum(math.prod(static_shape(value) or ()) for value in written(node))
    if operands and size > sum(array.size for array in arrays.values()) + _MOST_GROWTH:
        return None
    return run_alone(model, node, arrays)


def run_alone(model: ir.Model, node: ir.Node, arrays: Arrays) -> list[Array] | None:
    try:
        results = list(Session(alone(model, node), brief_use=True).run(arrays).values())
    except RunError:
        return None  # the node stays, and its backend decides
    return results if all(isinstance(result, np.ndarray) and result.dtype.kind != "O" for result in results) else None


def _follow_sizes(model: ir.Model, node: ir.Node, partly_known: dict[ir.Value, Array]) -> list[Array] | None:
    """Track a shape with open sizes through the ops that pick from it, until what is left is known."""
    if is_op(node, "Shape", "Size") and (shape := needs(node)[0].shape) is not None:
        sizes = list(shape)[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
        arrays: list[Array] | None = [np.array([size if isinstance(size, int) else _OPEN for size in sizes], np.int64)]
    elif is_op(node, *_PICKING) and node.inputs[0] in partly_known and node.outputs[0].dtype in _SIZE_TYPES:
        arrays = evaluate(model, node, {needs(node)[0]: partly_known[needs(node)[0]]})
    else:
        return None
    if arrays is not None and (arrays[0] == _OPEN).any():
        if node.op_type != "Size":
            partly_known[node.outputs[0]] = arrays[0]
        return None
    return [np.asarray(arrays[0].prod())] if arrays and node.op_type == "Size" else arrays


def alone(model: ir.Model, node: ir.Node) -> PackedModel:
    graph = onnx.helper.make_graph(
        [ir.serde.serialize_node(node)],
        "node",
        [ir.serde.serialize_value(value) for value in needs(node)],
        [onnx.ValueInfoProto(name=value.name) for value in written(node)],
    )
    proto = onnx.helper.make_model(graph, opset_imports=_opsets(model), ir_version=model.ir_version)
    return PackedModel(proto.SerializeToString())


def _opsets(model: ir.Model) -> list[onnx.OperatorSetIdProto]:
    return [onnx.helper.make_opsetid(domain, version) for domain, version in model.opset_imports.items()]
