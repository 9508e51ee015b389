"""The range that each inner tensor takes over the planned input shapes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from trtkit.errors import ShapeError
from trtkit.folding.propagate import Suppose, probe
from trtkit.graph.planning import supposing
from trtkit.onnx.editing import constant_of, name_of, static_shape, subgraphs
from trtkit.onnx.opaque import is_tensorflow
from trtkit.tensors import ShapeRange
from trtkit.trt.protocol import Bounds

_LONGEST_SHAPE_TENSOR = 64


class TensorBounds:
    """Found by inferring shapes at the corners of the plan. Raises `ShapeError` if the model rejects one."""

    def __init__(self, model: ir.Model, inputs: Mapping[str, ShapeRange]) -> None:
        self._model, self._inputs = model, inputs
        self._varies = any(bounds.min != bounds.max for bounds in inputs.values())
        self._suppose: Suppose | None = None
        corners = {c: {name: (r.min, r.opt, r.max)[c] for name, r in inputs.items()} for c in (1, 0, 2)}  # opt first
        if _has_open_piece(model) and (typical := supposing(model, corners[1], 1)):
            self._suppose = typical[1]
            others = ((supposing(model, corners[c], c) or [probe(model, corners[c], typical[1])])[0] for c in (0, 2))
            self._main_probes = [typical[0], *others]
        elif self._varies:
            self._main_probes = [probe(model, shapes) for shapes in corners.values()]
        elif any(map(subgraphs, model.graph)):  # a probe sees through a loop that had to stay
            self._main_probes = [probe(model, {name: bounds.opt for name, bounds in inputs.items()})]
        else:
            self._main_probes = [ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)]

    def typical(self, value: ir.Value) -> ir.Value:
        """The value as it is for the shapes that the engines are tuned for."""
        return self._main_probes[0].get(name_of(value), value)

    def at_corners(self, value: ir.Value) -> list[ir.Value]:
        """The value as it is for the typical, the least and the greatest shapes."""
        return [values.get(name_of(value), value) for values in self._main_probes]

    def shape(self, value: ir.Value) -> ShapeRange | None:
        """`None` if the input shapes do not settle it, or their corners do not bound it."""
        if value.is_graph_input():
            return self._inputs[name_of(value)]
        found = [static_shape(values[name_of(value)]) for values in self._probes]
        shapes = [shape for shape in found if shape is not None and len(shape) == len(found[0] or ())]
        bounds = _bounds(shapes, len(self._main_probes)) if len(shapes) == len(found) else None
        return None if bounds is None else ShapeRange(*map(tuple, bounds))

    def content(self, value: ir.Value) -> Bounds | None:
        """The least, typical and greatest content of a small integer tensor that follows from shapes alone."""
        if value.is_graph_input() or value.dtype not in (ir.DataType.INT32, ir.DataType.INT64):
            return None
        found = [constant_of(values[name_of(value)]) for values in self._probes]
        rows = [array.ravel().tolist() for array in found if array is not None and array.size <= _LONGEST_SHAPE_TENSOR]
        if len(rows) < len(found) or len(set(map(len, rows))) > 1:
            return None
        return _bounds(rows, len(self._main_probes))

    @functools.cached_property
    def _probes(self) -> list[dict[str, ir.Value]]:
        """With the widest and the tallest input too, which show a size that does not simply grow with the input."""
        probes = list(self._main_probes)
        for parity in (0, 1) if self._varies else ():
            shapes = {
                name: [(r.min, r.max)[(axis + parity) % 2][axis] for axis in range(len(r.min))]
                for name, r in self._inputs.items()
            }
            with contextlib.suppress(ShapeError):
                probes.append(probe(self._model, shapes, self._suppose))
        return probes


def _has_open_piece(model: ir.Model) -> bool:
    results = (value for node in model.graph if is_tensorflow(node) for value in node.outputs)
    return any(static_shape(value) is None and value.uses() for value in results)


def _bounds(rows: Sequence[Sequence[int]], main_count: int) -> Bounds | None:
    """The range of the main rows, if it holds the others.

    If not, as after a resize that keeps the aspect, the peak lies between the corners, and an engine
    planned from them would have to be built again while serving.
    """
    columns = list(zip(*rows, strict=True))
    if any(min(column) < min(column[:main_count]) or max(column) > max(column[:main_count]) for column in columns):
        return None
    return [list(map(min, columns)), list(rows[0]), list(map(max, columns))]
