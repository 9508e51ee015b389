"""Spell out a segment's `SelectBoxes` nodes for TensorRT."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from trtkit.nms.greedy import select_greedily
from trtkit.nms.operands import Operands, is_selection, layout_of
from trtkit.nms.parallel import select_in_parallel
from trtkit.onnx.editing import OWN_DOMAIN, constant_of, fresh_name, name_of, remove_unused, replace_value
from trtkit.onnx.ops import OpsBefore


def has_fast_form(node: ir.Node) -> bool:
    sigma = constant_of(Operands(*node.inputs).sigma) if is_selection(node) else None
    return sigma is not None and bool(sigma <= 0)


def expand_selections(segment: ir.Model, typical: Callable[[ir.Value], ir.Value], *, fast: bool) -> str | None:
    """If `fast`, the segment gets one more output, whose name is returned: 1 if the others are exact, else 0."""
    exact = None
    for node in [node for node in segment.graph if is_selection(node)]:
        op, given = OpsBefore(segment, node), Operands(*node.inputs)
        if fast and has_fast_form(node) and (layout := layout_of(node)):
            shape = [size if isinstance(size, int) else 1 for size in typical(given.scores).shape or (1, 1)]
            selection, settled = select_in_parallel(op, given, layout, (shape[0], layout.rows or shape[1]))
            exact = settled if exact is None else op.Min(exact, settled)
        else:
            selection = select_greedily(op, given, maybe_soft=not has_fast_form(node))
        for old, new in zip(node.outputs, selection, strict=True):
            new.type = old.type
            replace_value(old, new)
    if exact is not None:
        exact.name = fresh_name(segment.graph, "exact")
        exact.dtype, exact.shape = ir.DataType.INT32, ir.Shape([])
        segment.graph.outputs.append(exact)
    segment.functions.clear()
    segment.opset_imports.pop(OWN_DOMAIN, None)
    remove_unused(segment)
    return None if exact is None else name_of(exact)
