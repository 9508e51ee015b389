"""Run a model on the CPU in its own precision, and look at its inner tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from trtkit.folding.propagate import Propagation
from trtkit.graph.partition import extract, partition
from trtkit.onnx.editing import name_of, remove_unused
from trtkit.onnx.packing import pack
from trtkit.onnx.session import Session
from trtkit.tensors import Arrays

OpenShapes = Mapping[str, Sequence[int | None]]


def annotated_copy(model: ir.Model, shapes: OpenShapes) -> ir.Model:
    """With the type of every value, under the same names. It shares the weights."""
    Propagation(copy := model.clone()).run(shapes)
    return copy


@contextlib.contextmanager
def observing(model: ir.Model, values: Iterable[ir.Value]) -> Iterator[Callable[[Arrays], Arrays]]:
    """A function from a feed to these values, by name. Consumes `model`, which must be annotated."""
    model.graph.outputs[:] = wanted = list(values)
    remove_unused(model)
    with contextlib.ExitStack() as sessions:
        steps = []
        for part in partition(model.graph, set(model.graph)):
            packed = pack(extract(model, part))
            if part.backend == "tensorflow":
                from trtkit.tf.piece import TfSession

                run = sessions.enter_context(contextlib.closing(TfSession(packed))).run
            else:
                run = Session(packed, in_order=True).run
            steps.append((part.names[0], run))

        def observe(feed: Arrays) -> Arrays:
            known = dict(feed)
            for inputs, run in steps:
                known |= run({name: known[name] for name in inputs})
            return {name_of(value): known[name_of(value)] for value in wanted}

        yield observe
