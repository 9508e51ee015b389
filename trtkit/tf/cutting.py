"""Cut the units that stay on TensorFlow out of a graph, and put them into its ONNX model as opaque nodes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from trtkit.dag import runs
from trtkit.onnx.editing import OWN_DOMAIN, OWN_VERSION, name_of
from trtkit.onnx.opaque import Piece
from trtkit.onnx.origins import Origin, set_origins
from trtkit.tf.array_shapes import import_with_array_shapes
from trtkit.tf.functions import functions_by_name, needed_functions
from trtkit.tf.graph import TfGraph, producer, tensor_name
from trtkit.tf.nodes import by_name, data_ancestors, data_inputs, reach
from trtkit.tf.provenance import NO_WORK
from trtkit.tf.runtime import tf
from trtkit.tf.translation import Job
from trtkit.tf.units import Unit, find_units


class Cut(NamedTuple):
    job: Job
    fed: list[Any]  # the tensors of the whole graph behind the job's first inputs, and behind its outputs
    fetched: list[Any]


class Cutter:
    def __init__(self, whole: Job, source: TfGraph) -> None:
        self._whole, self._source = whole, source
        graph = import_with_array_shapes(whole.graph_def)
        self._nodes = by_name(whole.graph_def)
        self._functions = functions_by_name(whole.graph_def)
        self.units = find_units(graph, whole.graph_def, whole.inputs, whole.outputs, source.initializers)

    def cut(self, units: Sequence[Unit], *, fill_tables: bool = False) -> Cut:
        """The units as a graph of their own."""
        inside, whole = set(units), self._whole
        names = {op.name for unit in units for op in unit.ops}
        wanted = {t.name for unit in self.units if unit not in inside for t in unit.inputs} | set(whole.outputs)
        fed = {t.name: t for unit in units for t in unit.inputs if t.op.name not in names}
        fetched = {t.name: t for unit in units for t in unit.outputs if t.name in wanted}
        names = reach(names, lambda n: (producer(t) for t in data_inputs(self._nodes[n]) if tensor_name(t) not in fed))
        if fill_tables:
            fillers = [name for name in self._source.initializers if producer(self._nodes[name].input[0]) in names]
            names |= data_ancestors(self._nodes, fillers)

        graph_def = tf.compat.v1.GraphDef(versions=whole.graph_def.versions)
        stand_ins = {name: f"trtkit_fed_{index}" for index, name in enumerate(fed)}
        for name, tensor in fed.items():
            node = graph_def.node.add(name=stand_ins[name], op="Placeholder")
            node.attr["dtype"].type = tensor.dtype.as_datatype_enum
            node.attr["shape"].shape.CopyFrom(tensor.shape.as_proto())
        for name in sorted(names):
            graph_def.node.append(self._nodes[name])
            kept = (t for t in self._nodes[name].input if not t.startswith("^") or producer(t) in names)
            graph_def.node[-1].input[:] = [stand_ins.get(tensor_name(tensor), tensor) for tensor in kept]
        for index, tensor in enumerate(fetched.values()):
            node = graph_def.node.add(name=f"trtkit_fetched_{index}", op="Identity", input=[tensor.name])
            node.attr["T"].type = tensor.dtype.as_datatype_enum
        called = sorted(needed_functions(graph_def.node, self._functions))
        graph_def.library.function.extend(self._functions[name] for name in called)
        inputs = list(map(tensor_name, stand_ins.values()))
        outputs = [f"trtkit_fetched_{index}:0" for index in range(len(fetched))]
        job = whole._replace(graph_def=graph_def, inputs=inputs, outputs=outputs)
        return Cut(job, list(fed.values()), list(fetched.values()))

    def members(self, op_name: str) -> list[Any]:
        """An op's node, and those in the functions that it calls."""
        called = sorted(needed_functions([self._nodes[op_name]], self._functions))
        return [self._nodes[op_name], *(node for name in called for node in self._functions[name].node_def)]

    def splice(self, model: ir.Model, rest: Cut, kept: Mapping[Unit, str], faults: Mapping[str, str]) -> None:
        """Make the model of `rest` that of the whole graph."""
        graph, whole = model.graph, self._whole
        found = {name_of(value): value for value in graph.inputs}
        values = {name: ir.Value(name=name) for name in whole.inputs}
        for tensor, value in zip(rest.fetched, graph.outputs, strict=True):
            values[tensor.name] = value
        graph.inputs.clear()
        graph.outputs.clear()
        graph.inputs.extend(values[name] for name in whole.inputs)
        for run in runs({unit: unit.sources for unit in self.units}, kept):
            if run[0] in kept:
                reasons = {op.name: faults.get(op.name, kept[unit]) for unit in run for op in unit.ops}
                graph.append(self._opaque(self.cut(run, fill_tables=True), reasons, faults, values))
        for tensor, name in zip(rest.fed, rest.job.inputs, strict=True):
            if name in found:
                found[name].replace_all_uses_with(values[tensor.name])
        for tensor in rest.fetched:
            values[tensor.name].name = tensor.name
        graph.outputs.extend(values[name] for name in whole.outputs)
        graph.opset_imports[OWN_DOMAIN] = OWN_VERSION
        graph.sort()

    def _opaque(
        self, cut: Cut, reasons: Mapping[str, str], faults: Collection[str], values: dict[str, ir.Value]
    ) -> ir.Node:
        job = cut.job
        for node in job.graph_def.node:
            if node.name in job.weights:
                node.attr["value"].tensor.tensor_content = job.weights[node.name]
            elif node.name in job.kernels:
                node.op = "Const"
                node.attr["value"].tensor.CopyFrom(job.kernels[node.name])
                del node.attr["shape"]
        causes_first = sorted(reasons, key=lambda name: name not in faults)
        members = [(node, reasons[name]) for name in causes_first for node in self.members(name)]
        working = [(node, why) for node, why in members if node.op not in (*NO_WORK, "Const")] or members
        piece = Piece(
            job.graph_def.SerializeToString(deterministic=True),
            fed=list(map(producer, job.inputs)),
            fetched=job.outputs,
            initializers=[node.name for node in job.graph_def.node if node.name in self._source.initializers],
            shapes=[tensor.shape.as_list() if tensor.shape else None for tensor in cut.fetched],
            reasons=[(node.name, node.op, why) for node, why in working],
        )
        opaque = piece.as_node(f"{causes_first[0]}/TensorFlow", [values[tensor.name] for tensor in cut.fed])
        layers = [Origin(*layer) for node, _ in working for layer in self._source.layers.get(node.name, ())]
        set_origins(opaque, [*(Origin(node.name, node.op) for node, _ in working), *layers])
        for tensor, shape, value in zip(cut.fetched, piece.shapes, opaque.outputs, strict=True):
            value.name, value.shape = tensor.name, None if shape is None else ir.Shape(shape)
            value.dtype = ir.DataType.from_numpy(np.dtype(tensor.dtype.as_numpy_dtype))
            values[tensor.name] = value
        return opaque
