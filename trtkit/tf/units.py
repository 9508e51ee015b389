"""Group a graph's ops into units: the smallest parts that can run on one side of a segment's border."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from trtkit.dag import components
from trtkit.tf.graph import producer
from trtkit.tf.nodes import all_nodes, reach
from trtkit.tf.runtime import tf
from trtkit.tf.tables import TABLES

_CAN_CROSS = {tf.bool, tf.string, tf.float16, tf.float32, tf.float64, tf.int8, tf.int16, tf.int32, tf.int64}
_CAN_CROSS |= {tf.uint8, tf.uint16, tf.uint32, tf.uint64}
_CHANGE_TABLES = {"LookupTableInsertV2", "LookupTableRemoveV2", "LookupTableImportV2"}


@dataclass(eq=False)
class Unit:
    ops: list[Any]
    inputs: list[Any] = field(default_factory=list)  # tensors from other units and from the model's inputs
    sources: list[Unit] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)  # tensors that other units read, and the model's outputs


def find_units(
    graph: Any, graph_def: Any, inputs: Collection[str], outputs: Collection[str], initializers: Collection[str]
) -> list[Unit]:
    """Those that the outputs need, sorted. Constants and fixed tables are in none: each reader gets a copy."""
    ends, fed = set(map(producer, outputs)), set(map(producer, inputs))
    ops = {op.name: op for op in graph.get_operations()}
    used = reach(ends, lambda name: (op.name for op in _before(ops[name])))
    depth = _depths(ops.values())
    changing = any(node.op in _CHANGE_TABLES and node.name not in initializers for node in all_nodes(graph_def))
    free = {"Const", "Placeholder", "Identity", *(() if changing else TABLES)}
    copied: set[str] = set()
    for name, op in ops.items():
        constant = op.type in free and name not in fed and all(tensor.op.name in copied for tensor in op.inputs)
        if constant and not depth[name] and name not in ends:
            copied.add(name)

    sources: dict[str, list[str]] = {
        name: [] for name in ops if name in used and name not in copied and name not in fed
    }
    for name in sources:
        edges = [(tensor.op.name, tensor.dtype not in _CAN_CROSS) for tensor in ops[name].inputs]
        edges += [(op.name, False) for op in ops[name].control_inputs]
        for source, inseparable in edges:
            if source in sources:
                sources[name].append(source)
                if inseparable or depth[source]:
                    sources[source].append(name)
    units = [Unit([ops[name] for name in group]) for group in components(sources)]
    unit_of = {op.name: unit for unit in units for op in unit.ops}
    for name in outputs:
        unit_of[producer(name)].outputs.append(graph.get_tensor_by_name(name))
    for unit in reversed(units):
        read = {tensor.name: tensor for op in unit.ops for tensor in op.inputs} if unit.outputs else {}
        unit.inputs = [t for t in read.values() if t.op.name not in copied and unit_of.get(t.op.name) is not unit]
        for tensor in unit.inputs:
            if (before := unit_of.get(tensor.op.name)) is not None:
                unit.sources.append(before)
                before.outputs.append(tensor)
    return [unit for unit in units if unit.outputs]


def _before(op: Any) -> list[Any]:
    return [*(tensor.op for tensor in op.inputs), *op.control_inputs]


def _depths(ops: Iterable[Any]) -> dict[str, int]:
    """How many TF1 loops and branches each op's results lie in. An imported graph lists its ops sorted."""
    depth: dict[str, int] = {}
    for op in ops:
        before, kind = _before(op), op.type.removeprefix("Ref")
        looping = kind in ("Switch", "Merge") and any(b.type.endswith(("LoopCond", "NextIteration")) for b in before)
        step = 0 if looping else (kind in ("Enter", "Switch", "_SwitchN")) - (kind in ("Exit", "Merge"))
        depth[op.name] = max(0, max((depth.get(source.name, 0) for source in before), default=0) + step)
    return depth
