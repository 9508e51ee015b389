"""Order a graph's suppressions by how many others come before them."""

from __future__ import annotations

import onnx_ir as ir

from trtkit.nms.operands import is_suppression
from trtkit.onnx.editing import nested_nodes, reads


def nms_stages(graph: ir.Graph) -> list[list[ir.Node]]:
    """No node of a stage depends on another of the same stage, unless both lie in one loop."""
    passed: dict[ir.Node | None, int] = {}
    stages: list[list[ir.Node]] = []
    for node in graph:
        found = list(filter(is_suppression, nested_nodes(node)))
        stage = max((passed.get(value.producer(), 0) for value in reads(node)), default=0)
        passed[node] = stage + bool(found)
        if found:
            stages += [[] for _ in range(stage + 1 - len(stages))]
            stages[stage] += found
    return stages
