"""The range that each inner tensor takes over the planned input shapes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping

import onnx_ir as ir

from trtkit.errors import ShapeError
from trtkit.onnx.editing import constant_of, name_of, static_shape
from trtkit.onnx.propagate import probe
from trtkit.tensors import ShapeRange
from trtkit.trt.protocol import Bounds

_LONGEST_SHAPE_TENSOR = 64


class TensorBounds:
    """Found by inferring shapes at the corners of the plan. Raises `ShapeError` if the model rejects one."""

    def __init__(self, model: ir.Model, inputs: Mapping[str, ShapeRange]) -> None:
        self._model, self._inputs = model, inputs
        self._varies = any(bounds.min != bounds.max for bounds in inputs.values())
        if self._varies:
            corners = ({name: getattr(r, corner) for name, r in inputs.items()} for corner in ("opt", "min", "max"))
            self._main_probes = [probe(model, shapes) for shapes in corners]
        else:
            self._main_probes = [ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)]

    def typical(self, value: ir.Value) -> ir.Value:
        """The value as it is for the shapes that the engines are tuned for."""
        return self._main_probes[0].get(name_of(value), value)

    def shape(self, value: ir.Value) -> ShapeRange | None:
        """`None` if the input shapes do not settle it."""
        if value.is_graph_input():
            return self._inputs[name_of(value)]
        found = [static_shape(values[name_of(value)]) for values in self._probes]
        shapes = [shape for shape in found if shape is not None and len(shape) == len(found[0] or ())]
        return ShapeRange.covering(shapes) if len(shapes) == len(found) else None

    def content(self, value: ir.Value) -> Bounds | None:
        """The least, typical and greatest content of a small integer tensor that follows from shapes alone."""
        if value.is_graph_input() or value.dtype not in (ir.DataType.INT32, ir.DataType.INT64):
            return None
        found = [constant_of(values[name_of(value)]) for values in self._probes]
        rows = [array.ravel().tolist() for array in found if array is not None and array.size <= _LONGEST_SHAPE_TENSOR]
        if len(rows) < len(found) or len(set(map(len, rows))) > 1:
            return None
        columns = list(zip(*rows, strict=True))
        return [list(map(min, columns)), rows[0], list(map(max, columns))]

    @functools.cached_property
    def _probes(self) -> list[dict[str, ir.Value]]:
        """With the widest and the tallest input too: a resize that keeps the aspect peaks there."""
        probes = list(self._main_probes)
        for parity in (0, 1) if self._varies else ():
            shapes = {
                name: [(r.min, r.max)[(axis + parity) % 2][axis] for axis in range(len(r.min))]
                for name, r in self._inputs.items()
            }
            with contextlib.suppress(ShapeError):
                probes.append(probe(self._model, shapes))
        return probes
