"""All the shapes that a graph's runner takes and gives, which may be more than those planned."""

from __future__ import annotations

from typing import NamedTuple

from trtkit.graph.trt_graph import TrtGraph
from trtkit.tensors import TensorSpec, by_public_name


class Ends(NamedTuple):
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


def planned_ends(graph: TrtGraph) -> Ends:
    return Ends(graph.inputs, graph.outputs)


def open_ends(graph: TrtGraph) -> Ends:
    """With each size left open that a build for a new shape may change."""
    if graph.source is None or graph.accepts == graph.inputs:
        return planned_ends(graph)
    import onnx

    from trtkit.onnx.io import declared_ends

    declared = by_public_name(declared_ends(onnx.ModelProto.FromString(graph.source.content))[1], "The model")
    inputs = {name: _with_rank(graph.accepts[name], planned) for name, planned in graph.inputs.items()}
    return Ends(inputs, {name: _agreed(declared[name], planned) for name, planned in graph.outputs.items()})


def _with_rank(accepted: TensorSpec, planned: TensorSpec) -> TensorSpec:
    return TensorSpec(planned.dtype, (None,) * len(planned.shape or ())) if accepted.shape is None else accepted


def _agreed(declared: TensorSpec, planned: TensorSpec) -> TensorSpec:
    """A model may declare sizes that it does not give."""
    if declared.shape is None or planned.shape is None or len(declared.shape) != len(planned.shape):
        return TensorSpec(planned.dtype, None)
    sizes = zip(declared.shape, planned.shape, strict=True)
    return TensorSpec(planned.dtype, tuple(one if one == other else None for one, other in sizes))
