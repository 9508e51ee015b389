"""Order a graph's suppressions by how many others come before them."""

from __future__ import annotations

import onnx_ir as ir

from trtkit.nms.operands import is_selection
from trtkit.onnx.editing import is_op, nested_nodes, reads


def nms_stages(graph: ir.Graph) -> list[list[ir.Node]]:
    """No node of a stage depends on another of the same stage, unless both lie in one loop."""
    passed: dict[ir.Node | None, int] = {}
    stages: list[list[ir.Node]] = []
    for node in graph:
        found = [inner for inner in nested_nodes(node) if is_selection(inner) or is_op(inner, "NonMaxSuppression")]
        stage = max((passed.get(value.producer(), 0) for value in reads(node)), default=0)
        passed[node] = stage + bool(found)
        if found:
            stages += [[] for _ in range(stage + 1 - len(stages))]
            stages[stage] += found
    return stages
