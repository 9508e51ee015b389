"""A conversion with some nodes raised, for `CpuRunner` alone: it is rewritten once, and builds no engine."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from trtkit.debugging.converting import Variant, raise_by_name
from trtkit.graph.partition import Part, extract
from trtkit.graph.program import Step
from trtkit.graph.trt_graph import TrtGraph
from trtkit.onnx.editing import name_of, reads, written
from trtkit.onnx.origins import chief_origin
from trtkit.onnx.packing import pack
from trtkit.precision.marks import raise_node
from trtkit.precision.names import QUANTISED
from trtkit.precision.plan import PrecisionPlan
from trtkit.trt.library import find_tensorrt


class Rehearsal:
    """Gives the graph for each trial.

    Attributes:
        raisable: By the precision to raise them to, the source nodes below it, in running order.
    """

    def __init__(self, conversion: Variant, source: Any) -> None:
        self._saved, self._model = conversion.rehearsal(source)
        self._precision = conversion.precision
        self._parts = {step: self._part(step) for step in self._saved.program.steps if step.plan is not None}
        plan = PrecisionPlan(self._model, self._precision, find_tensorrt())
        for node in self._model.graph:  # so that no trial need ask TensorRT what it can quantise
            if node.name in plan.in_fp16:
                raise_node(node, "FP16", plan.in_fp16[name_of(node)])
        nodes = [node for part in self._parts.values() for node in part.nodes if _works_on_floats(node)]
        below = {"FP32": (*QUANTISED, "FP16", "BF16"), "FP16": QUANTISED}
        self.raisable = {
            level: list(dict.fromkeys(chief_origin(node).name for node in nodes if plan.precision_of(node) in lower))
            for level, lower in below.items()
        }

    def graph(self, raised: Mapping[str, str]) -> TrtGraph:
        model = self._model
        before = {node: dict(node.metadata_props) for node in model.graph.all_nodes()}
        try:
            raise_by_name(model, {name: (level, "on trial") for name, level in raised.items()})
            plan = PrecisionPlan(model, self._precision)
            steps = tuple(self._step(step, plan) for step in self._saved.program.steps)
        finally:
            for node, marks in before.items():
                node.metadata_props.clear()
                node.metadata_props.update(marks)
        return TrtGraph(*self._saved._replace(program=dataclasses.replace(self._saved.program, steps=steps)))

    def _step(self, step: Step, plan: PrecisionPlan) -> Step:
        if step not in self._parts:
            return step
        plan.apply(segment := extract(self._model, self._parts[step]))
        return dataclasses.replace(step, model=pack(segment))

    def _part(self, step: Step) -> Part:
        values = ir.convenience.create_value_mapping(self._model.graph, include_subgraphs=False)
        wanted, given, nodes = set(step.outputs), set(step.inputs), []
        for node in reversed(self._model.graph):
            if any(value.name in wanted for value in written(node)):
                nodes.append(node)
                wanted |= set(map(name_of, reads(node))) - given
        inputs, outputs = (tuple(values[name] for name in names) for names in (step.inputs, step.outputs))
        return Part(True, tuple(reversed(nodes)), inputs, outputs)


def _works_on_floats(node: ir.Node) -> bool:
    return any(value.dtype == ir.DataType.FLOAT for value in (*reads(node), *written(node)))
