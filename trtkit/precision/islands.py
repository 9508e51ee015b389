"""Spare the casts around cheap work that lies between nodes in FP32."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from trtkit.onnx.editing import is_op, name_of, reads, written
from trtkit.precision.upstream import MATRIX_OPS

_BETWEEN = "it lies between nodes that stay, so casts would cost more than they save"


def with_islands(graph: ir.Graph, kept: dict[str, str]) -> dict[str, str]:
    """`kept`, and each connected group of other nodes that holds no matrix product and is wholly enclosed by them."""
    more: dict[str, str] = {}
    seen: set[ir.Node] = set()
    for start in graph if kept else ():
        if start in seen or start.name in kept:
            continue
        island, enclosed, follows_kept = [start], True, False
        seen.add(start)
        for node in island:
            floats = [value for value in written(node) if value.dtype == ir.DataType.FLOAT]
            enclosed &= not is_op(node, *MATRIX_OPS) and not any(value.is_graph_output() for value in floats)
            follows_kept |= any(source.name in kept for source in _sources(node))
            for other in (*_sources(node), *(user for value in floats for user in value.consumers())):
                if other not in seen and other.name not in kept and other.graph is graph:
                    seen.add(other)
                    island.append(other)
        if enclosed and follows_kept:
            more |= {name_of(node): _BETWEEN for node in island if node.outputs[0].dtype == ir.DataType.FLOAT}
    return kept | more


def _sources(node: ir.Node) -> Iterator[ir.Node]:
    floats = (value for value in reads(node) if value.dtype == ir.DataType.FLOAT)
    return (source for value in floats if (source := value.producer()) is not None)
