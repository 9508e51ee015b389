"""Convert a `TfGraph` to ONNX with tf2onnx, around the parts that must stay on TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from trtkit.errors import ConversionError, brief, listing
from trtkit.onnx.editing import name_ends
from trtkit.onnx.opaque import SOURCE_NODES
from trtkit.onnx.origins import Origin
from trtkit.tensors import check_input_names
from trtkit.tf.blame import blame, named_by
from trtkit.tf.class_lists import NMS_OPS
from trtkit.tf.class_nms import merge_class_nms
from trtkit.tf.corrections import correct_attributes, tf2onnx
from trtkit.tf.cutting import Cut, Cutter
from trtkit.tf.editing import SELECT_BOXES, GraphEditor
from trtkit.tf.graph import TfGraph, producer
from trtkit.tf.kernels import restore_kernels, without_kernels
from trtkit.tf.nms_export import express_nms
from trtkit.tf.nodes import all_nodes
from trtkit.tf.provenance import record_origins
from trtkit.tf.runtime import import_graph, run_grappler, tf
from trtkit.tf.screening import Faults, screen, units_on_tensorflow
from trtkit.tf.tiled_nms import is_tiled_nms, mark_tiled_nms, replace_tiled_nms
from trtkit.tf.translation import OPSET, Job, UntranslatableError, check_loads, translate
from trtkit.tf.units import Unit

_IR_VERSION = 10  # the first with metadata on nodes
_ADVICE = "Pass the TensorFlow model itself to CreateTrtGraph, which keeps such parts on TensorFlow."


def to_onnx(
    graph: TfGraph, ranks: Mapping[str, int] | None = None, *, merge_nms: bool = True, mixed: bool = False
) -> onnx.ModelProto:
    """`ranks` completes the inputs whose rank the graph leaves open. Only a `mixed` model may hold opaque nodes."""
    export = _Export(graph, ranks or {}, merge_nms=merge_nms)
    imported = import_graph(export.job.graph_def)
    faults, failure = screen(imported, export.job.graph_def, export.job.outputs, mixed=mixed), None
    if faults and not mixed:
        name, reason = next(iter(faults.items()))
        raise ConversionError(f"The model has no true ONNX form, because of {name!r}: {reason}. {_ADVICE}")
    if not faults:
        try:
            proto = export.finished(export.translated(export.job, imported))
            if mixed:
                check_loads(proto)
            return proto
        except UntranslatableError as error:
            if not mixed:
                raise ConversionError(f"The model has no ONNX form: {str(error).rstrip('.')}. {_ADVICE}") from error
            failure = error
    return export.around(faults, failure) or to_onnx(graph, ranks, merge_nms=False, mixed=True)


class _Export:
    def __init__(self, graph: TfGraph, ranks: Mapping[str, int], *, merge_nms: bool) -> None:
        graph_def, kernels = without_kernels(graph.graph_def)
        _set_ranks(graph_def, graph, ranks)
        inputs = list(graph.input_tensors.values())
        outputs = [_add_output(graph_def, graph, name, index) for index, name in enumerate(graph.outputs)]
        try:
            graph_def, self._stands_for = _prepare(
                graph_def, [*inputs, *outputs, *graph.initializers], merge_nms=merge_nms
            )
        except (ValueError, tf.errors.OpError) as error:
            raise ConversionError(f"TensorFlow cannot simplify the graph: {brief(error)} Export it again.") from error
        self._graph = graph
        self.job = Job(graph_def, inputs, outputs, kernels, tf2onnx.tf_utils.compress_graph_def(graph_def))

    def translated(self, job: Job, imported: Any = None, elsewhere: Collection[str] = ()) -> ir.Model:
        if not job.outputs:
            return ir.Model(ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="main"), ir_version=_IR_VERSION)
        model = ir.from_proto(translate(job, imported))
        model.ir_version = _IR_VERSION
        restore_kernels(model, job.kernels)
        record_origins(model, self._graph, job.graph_def, self._stands_for, elsewhere)
        express_nms(model)
        correct_attributes(model)
        return model

    def around(self, faults: Faults, failure: UntranslatableError | None) -> onnx.ModelProto | None:
        """`None` if a merged NMS, which TensorFlow cannot run, would have to stay there."""
        cutter = Cutter(self.job, self._graph)

        def attempt(units: Sequence[Unit]) -> tuple[ir.Model, Cut]:
            cut = cutter.cut(units)
            elsewhere = {op.name for unit in set(cutter.units).difference(units) for op in unit.ops}
            model = self.translated(cut.job, None, elsewhere)
            if units:
                check_loads(ir.to_proto(model))
            return model, cut

        faults = faults if failure is None else named_by(cutter, cutter.units, failure)
        while True:
            kept = units_on_tensorflow(cutter.units, faults)
            nodes = (node for unit in kept for op in unit.ops for node in cutter.members(op.name))
            if any(node.op == "PyFunc" and node.attr["token"].s == SELECT_BOXES.encode() for node in nodes):
                return None
            rest = [unit for unit in cutter.units if unit not in kept]
            try:
                model, cut = attempt(rest)
            except UntranslatableError as error:
                faults = faults | blame(cutter, rest, error, attempt)
            else:
                cutter.splice(model, cut, kept, faults)
                return self.finished(model)

    def finished(self, model: ir.Model) -> onnx.ModelProto:
        graph, found = self._graph, {value.name: value for value in model.graph.inputs}
        model.graph.inputs[:] = [found.get(tensor) or ir.Value(name=tensor) for tensor in self.job.inputs]
        for value, spec in zip(model.graph.inputs, graph.inputs.values(), strict=True):
            if value.type is None:  # tf2onnx drops an input that nothing reads
                value.dtype = ir.DataType.from_numpy(spec.dtype)
                value.shape = None if spec.shape is None else ir.Shape(spec.shape)
        name_ends(model, list(graph.inputs), list(graph.outputs))
        model.metadata_props[SOURCE_NODES] = str(sum(1 for _ in all_nodes(graph.graph_def)))
        return ir.to_proto(model)


def _set_ranks(graph_def: Any, graph: TfGraph, ranks: Mapping[str, int]) -> None:
    check_input_names(ranks, graph.inputs, "ranks")
    unranked = [name for name, spec in graph.inputs.items() if spec.shape is None]
    if missing := [name for name in unranked if name not in ranks]:  # tf2onnx would take them for scalars
        raise ConversionError(
            f"The graph states no rank for {listing(missing)}. "
            "Pass input_shapes= to CreateTrtGraph, or ranks= to OnnxFromTf."
        )
    open_ranks = {producer(graph.input_tensors[name]): ranks[name] for name in unranked}
    for node in graph_def.node:
        if node.name in open_ranks:
            node.attr["shape"].shape.CopyFrom(tf.TensorShape([None] * open_ranks[node.name]).as_proto())


def _add_output(graph_def: Any, graph: TfGraph, name: str, index: int) -> str:
    """A node of its own for each output, since several may share a tensor or be an input."""
    node = graph_def.node.add(name=f"trtkit_output_{index}", op="Identity", input=[graph.output_tensors[name]])
    node.attr["T"].type = tf.as_dtype(graph.outputs[name].dtype).as_datatype_enum
    return f"{node.name}:0"


def _prepare(graph_def: Any, keep: list[str], *, merge_nms: bool) -> tuple[Any, dict[str, list[Origin]]]:
    """The graph for tf2onnx, and the user's nodes that each added one stands for."""
    stands_for: dict[str, list[Origin]] = {}

    def edit(target: Any, rewrite: Callable[[GraphEditor], None]) -> None:
        rewrite(editor := GraphEditor(target))
        editor.finish(keep)
        stands_for.update(editor.origins())

    if merge_nms and any(node.op in NMS_OPS for node in graph_def.node):
        edit(graph_def, merge_class_nms)  # first, since it removes thousands of nodes
    simplified = _simplify(graph_def, keep)
    mark_tiled_nms(graph_def.library.function, simplified)
    if merge_nms and any(map(is_tiled_nms, simplified.node)):
        edit(simplified, replace_tiled_nms)
        simplified = _simplify(simplified, keep)
    return simplified, stands_for


def _simplify(graph_def: Any, keep: list[str]) -> Any:
    """Inline functions and fold constants with Grappler, as tf2onnx's patterns expect."""
    for function in graph_def.library.function:
        _allow_inlining([function, *function.node_def])
    _allow_inlining(graph_def.node)
    passes = ["constfold", "function", "dependency"]
    return run_grappler(graph_def, keep, optimizers=passes, experimental_disable_folding_quantization_emulation=True)


def _allow_inlining(holders: Iterable[Any]) -> None:
    """Grappler leaves alone a function that is marked for XLA, as Keras marks grouped convolutions.

    It would also turn marked loops into TF1's, in which tf2onnx cannot follow TF2's lists.
    """
    for holder in holders:
        for mark in ("_XlaMustCompile", "_XlaCompile", "_noinline", "_lower_using_switch_merge"):
            holder.attr.pop(mark, None)
