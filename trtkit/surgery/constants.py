"""Which nodes of constant operands are computed ahead, and how."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from trtkit.folding.propagate import NEVER_EVALUATED, run_alone
from trtkit.onnx.editing import constant_of, name_of, needs, nested_nodes, static_shape, written
from trtkit.surgery.sizes import compute
from trtkit.tensors import Array

KEPT = {*NEVER_EVALUATED, "DynamicQuantizeLinear"}


def is_known(node: ir.Node) -> bool:
    return all(value.const_value is not None for value in written(node))


def most_elements(operands: Sequence[int], results: Sequence[ir.DataType], most_growth: int) -> float:
    """How many the results of a node may hold together, given how many each operand does."""
    return sum(operands) + most_growth // max(dtype.numpy().itemsize for dtype in results) if operands else math.inf


def computed(model: ir.Model, node: ir.Node, most_growth: int | None) -> list[Array] | None:
    """The results of an annotated node. With no `most_growth`, only those small enough to matter to a shape."""
    results, tensors = written(node), [value.const_value for value in needs(node) if value.const_value]
    if any(inner.domain or inner.op_type in KEPT for inner in nested_nodes(node)):
        return None
    dtypes = [value.type.dtype for value in results if isinstance(value.type, ir.TensorType)]
    if len(dtypes) < len(results) or ir.DataType.STRING in (*dtypes, *(tensor.dtype for tensor in tensors)):
        return None
    most = 1 << 16 if most_growth is None else most_elements([tensor.size for tensor in tensors], dtypes, most_growth)
    if sum(math.prod(static_shape(value) or ()) for value in results) > most:
        return None
    operands = {value: array for value in needs(node) if (array := constant_of(value)) is not None}
    if (array := compute(node, [value and operands[value] for value in node.inputs])) is not None:
        arrays = [array]
    else:
        arrays = run_alone(model, node, {name_of(value): array for value, array in operands.items()}) or []
    # ONNX Runtime hands out the types that NumPy lacks as plain bytes.
    faithful = [array.dtype for array in arrays] == [dtype.numpy() for dtype in dtypes]
    return arrays if faithful and sum(array.size for array in arrays) <= most else None
