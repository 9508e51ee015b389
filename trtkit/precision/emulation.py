"""Make a graph round and overflow on the CPU as it does on the GPU.

ONNX Runtime's CPU provider runs chains of FP16 nodes in FP32 and drops the casts between them, which
hides overflow. Here every value is held in FP32 and rounded by explicit nodes that it must keep.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.mapped import PackedModel
from trtkit.onnx.editing import add_constant, convert_output, insert_before, is_op, subgraphs, written
from trtkit.onnx.packing import pack, unpack
from trtkit.precision.halving import HALVES
from trtkit.precision.names import coarsest
from trtkit.precision.upstream import MATRIX_OPS

FLOAT = ir.DataType.FLOAT
_HALVES = {dtype: name for name, dtype in HALVES.items()}


def own_precision(graph: ir.Graph) -> str:
    """The coarsest type that the model computes in as it is."""
    return coarsest(
        ["FP32", *(_HALVES[v.dtype] for node in graph.all_nodes() for v in node.outputs if v.dtype in _HALVES)]
    )


def emulated(segment: PackedModel, precision: str) -> PackedModel:
    model = unpack(segment)
    if precision == "TF32":
        _emulate_tf32(model)
    _emulate_halves(model)
    _spell_out_sigmoids(model)
    return pack(model)


def _emulate_halves(model: ir.Model) -> None:
    """Run each node of 16 bits in FP32, between casts."""
    widened: dict[ir.Value, ir.Value] = {}
    for node in list(model.graph):
        if is_op(node, "Cast") or subgraphs(node):
            continue
        halves = {i: value for i, value in enumerate(node.inputs) if value is not None and value.dtype in _HALVES}
        for index, value in halves.items():
            if value not in widened:
                widened[value] = insert_before(node, "Cast", [value], FLOAT, to=FLOAT)
            node.replace_input_with(index, widened[value])
        for value in written(node) if halves and "dtype" not in node.attributes else ():
            if (half := value.dtype) is not None and half in _HALVES:
                value.type = ir.TensorType(FLOAT)
                convert_output(value, "Cast", half, to=half)


def _spell_out_sigmoids(model: ir.Model) -> None:
    """ONNX Runtime's is off by up to 2e-7 however near to 0 its result is, as most of a detector's scores are."""
    one = add_constant(model.graph, np.array(1, np.float32))
    for node in list(model.graph):
        if is_op(node, "Sigmoid") and node.outputs[0].dtype == FLOAT:
            odds = insert_before(node, "Exp", [insert_before(node, "Neg", node.inputs, FLOAT)], FLOAT)
            node.replace_input_with(0, insert_before(node, "Add", [odds, one], FLOAT))
            node.op_type = "Reciprocal"


def _emulate_tf32(model: ir.Model) -> None:
    """Round the operands of matrix products to TF32's 11 significant bits."""
    splitter = add_constant(model.graph, np.array(2**13 + 1, np.float32))
    for node in list(model.graph):
        for index, value in enumerate(node.inputs[:2] if is_op(node, *MATRIX_OPS) else ()):
            if value is not None and value.dtype == FLOAT:
                # Veltkamp's splitting. It gives NaN for the very largest values, which stay as they are.
                scaled = insert_before(node, "Mul", [value, splitter], FLOAT)
                excess = insert_before(node, "Sub", [scaled, value], FLOAT)
                rounded = insert_before(node, "Sub", [scaled, excess], FLOAT)
                failed = insert_before(node, "IsNaN", [rounded], ir.DataType.BOOL)
                node.replace_input_with(index, insert_before(node, "Where", [failed, value, rounded], FLOAT))
