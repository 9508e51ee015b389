"""Intersection over union, rounded step by step as TensorFlow and ONNX Runtime round it."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from trtkit.onnx.ops import Ops


class Boxes(NamedTuple):
    top: ir.Value
    left: ir.Value
    bottom: ir.Value
    right: ir.Value
    area: ir.Value


def upright(op: Ops, corners: ir.Value) -> Boxes:
    """From [..., 4], whichever two opposite corners they are."""
    y0, x0, y1, x1 = (op.Gather(corners, index, axis=-1) for index in range(4))
    top, left, bottom, right = op.Min(y0, y1), op.Min(x0, x1), op.Max(y0, y1), op.Max(x0, x1)
    return Boxes(top, left, bottom, right, op.rounded(op.Mul(op.Sub(bottom, top), op.Sub(right, left))))


def iou(op: Ops, a: Boxes, b: Boxes, epsilon: ir.Value) -> ir.Value:
    height = op.Relu(op.Sub(op.Min(a.bottom, b.bottom), op.Max(a.top, b.top)))
    width = op.Relu(op.Sub(op.Min(a.right, b.right), op.Max(a.left, b.left)))
    shared = op.rounded(op.Mul(height, width))
    union = op.Add(op.Sub(op.Add(a.area, b.area), shared), epsilon)
    return op.Where(op.Greater(shared, 0.0), op.Div(shared, union), 0.0)
