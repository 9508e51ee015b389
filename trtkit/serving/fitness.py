"""What a graph must be like for Triton's TensorRT back end, and for its batcher."""

from __future__ import annotations

from collections.abc import Iterator

from trtkit.errors import OptionError
from trtkit.graph.trt_graph import TrtGraph
from trtkit.trt.plugins import loaded_plugins

_PLAN_TYPES = ("float32", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool")


def reasons_against_a_plan(graph: TrtGraph) -> Iterator[str]:
    """Why the TensorRT back end would not load the graph, or would give other answers than a runner."""
    program, step = graph.program, graph.program.steps[0]
    if program.package != "tensorrt":
        yield f"its engines are from {program.package}, and that back end loads only those of the tensorrt package"
    if len(program.steps) > 1 or step.plan is None:
        yield "part of it runs outside TensorRT"
    if step.standby is not None:
        yield "its NMS has a standby engine"
    if program.trimming.scalars:
        yield "its engine pads tensors whose length depends on the data"
    if set(step.inputs) != set(graph.inputs) or set(step.outputs) != set(graph.outputs):
        yield "its engine's tensors are not just the model's, under the same names"
    varies = any(None in (spec.shape or ()) for spec in graph.inputs.values())
    for name, spec in (graph.inputs | graph.outputs).items():
        if not spec.shape or 0 in spec.shape or spec.dtype.name not in _PLAN_TYPES:
            yield f"that back end cannot describe {name!r}, which is {spec}"
        # The config must mark a shape tensor, which only TensorRT on a GPU can tell.
        elif varies and name in graph.outputs and spec.dtype.kind == "i" and len(spec.shape) == 1 and spec.shape[0]:
            yield f"{name!r} may be a shape tensor"


def losses_in_a_plan(graph: TrtGraph) -> Iterator[str]:
    """What a runner does beyond the plan, and a user may choose to do without."""
    if graph.source is not None:
        yield "it builds engines for new shapes (on_new_shape='build')"
    if loaded_plugins():
        yield "it may need the plugins that are loaded"


def check_batches(graph: TrtGraph, most: int) -> None:
    """As far as shapes tell. That no row affects another is the user's word."""
    problem = f"max_batch_size={most} lets Triton join requests along the first axis, but"
    for name, ranges in graph.program.shapes.items():
        if not any(planned.min and planned.min[0] <= 1 and planned.max[0] >= most for planned in ranges):
            raise OptionError(
                f"{problem} input {name!r} is planned for {' or '.join(map(str, ranges))}. "
                f"Convert with a ShapeRange whose first size runs from 1 to {most}, or leave max_batch_size out."
            )
    trimmed = graph.program.trimming.lengths
    for (name, spec), inner_name in zip(graph.outputs.items(), graph.program.outputs, strict=True):
        if inner_name in trimmed:
            raise OptionError(f"{problem} the size of output {name!r} depends on the data. Leave max_batch_size out.")
        if not spec.shape or not (spec.shape[0] is None or spec.shape[0] == most == 1):
            raise OptionError(f"{problem} output {name!r} is {spec}, with no batch axis. Leave max_batch_size out.")
