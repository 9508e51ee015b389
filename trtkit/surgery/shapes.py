"""Write into a model what can be proved of its types and shapes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx_ir as ir

from trtkit.errors import ShapeError
from trtkit.folding.propagate import conflict
from trtkit.onnx.editing import inline_functions, is_op, name_of, static_shape, with_bodies, written
from trtkit.surgery.draft import own_values
from trtkit.surgery.inference import Inference
from trtkit.surgery.sizes import Size, sizes_of
from trtkit.tensors import check_input_names, public_name


class Findings:
    """A walk over a copy of the model, or over as much of it as the `wanted` values need."""

    def __init__(self, model: ir.Model, wanted: Iterable[ir.Value] | None = None, *, strict: bool = False) -> None:
        copy = model.clone()
        graphs = list(zip(with_bodies(model.graph), with_bodies(copy.graph), strict=True))
        inline_functions(copy)
        self._twins: dict[ir.Value, ir.Value] = {}
        for graph, twin in graphs:
            named = {value.name: value for value in own_values(twin)}
            self._twins |= {value: named[value.name] for value in own_values(graph) if value.name in named}
        for value in copy.graph.inputs if model.ir_version >= 4 else ():
            value.const_value = None  # only a default, which a feed may replace
        for node in copy.graph.all_nodes() if strict else ():
            node.name = node.name or next(map(name_of, written(node)), None)  # for messages
        self.walk = walk = Inference(copy, strict=strict)
        walk.run(None if wanted is None else [self._twins[value] for value in wanted if value in self._twins])

    def write(self, value: ir.Value) -> None:
        """An open size takes the name of an input's that it equals, or else keeps its own."""
        if (twin := self._twins.get(value)) is None:
            return
        value.type, sizes, stated = twin.type or value.type, sizes_of(twin), sizes_of(value)
        if sizes is None:
            return
        own = stated if stated is not None and len(stated) == len(sizes) else [None] * len(sizes)
        names = [name if isinstance(name, str) else None for name in own]
        value.shape = ir.Shape(
            [s if isinstance(s, int) else self.walk.names.get(s) or name for s, name in zip(sizes, names, strict=True)]
        )

    def refutes(self, value: ir.Value) -> bool:
        """Whether what the model states of a value is wrong."""
        if (twin := self._twins.get(value)) is None:
            return False
        if value.type is not None and twin.type is not None and value.type != twin.type:
            return True
        if (sizes := sizes_of(twin)) is None or (stated := sizes_of(value)) is None:
            return False
        return len(sizes) != len(stated) or any(
            isinstance(own, int) and own != size and (isinstance(size, int) or size in self.walk.names)
            for own, size in zip(stated, sizes, strict=True)
        )


def computed_values(model: ir.Model) -> list[ir.Value]:
    """All but the weights and the model's inputs."""
    given = set(model.graph.inputs)
    return [
        v for graph in with_bodies(model.graph) for v in own_values(graph) if v not in given and not v.is_initializer()
    ]


def infer_shapes(model: ir.Model) -> Findings:
    findings = Findings(model, strict=True)
    for value in computed_values(model):
        findings.write(value)
    return findings


def set_input_shapes(model: ir.Model, shapes: Mapping[str, Sequence[Size]]) -> None:
    inputs = {public_name(name_of(value)): value for value in model.graph.inputs if not value.is_initializer()}
    check_input_names(shapes, inputs, "shapes")
    opened, gone, doubled = [], set[Size](), {}
    for name, sizes in shapes.items():
        stated = sizes_of(value := inputs[name])
        check_rank(name, stated, sizes)
        pairs = list(zip(stated or [None] * len(sizes), sizes, strict=True))
        value.shape = ir.Shape([old if new is None and isinstance(old, str) else new for old, new in pairs])
        opened += [(value.name, axis) for axis, size in enumerate(sizes) if not isinstance(size, int)]
        if pairs and pairs[0][0] == 1 and not isinstance(sizes[0], int):
            doubled[value.name] = ir.Shape([2, *(sizes_of(value) or ())[1:]])
        gone |= {old for old, new in pairs if new not in (None, old)}
    bodies = (value for function in model.functions.values() for value in own_values(function.graph))
    for value in itertools.chain(computed_values(model), bodies):
        if (stale := sizes_of(value)) is not None:
            value.shape = ir.Shape([size if isinstance(size, str) and size not in gone else None for size in stale])
    try:
        _check_stay_open(infer_shapes(model).walk, opened)
        if doubled:  # an open size conflicts with nothing, so a batch that was 1 is tried at 2
            for value in (trial := model.clone()).graph.inputs:
                value.shape = doubled.get(value.name, value.shape)
            Findings(trial, strict=True)
    except ShapeError as error:
        raise refusal(shapes, str(error)) from error


def refusal(shapes: Mapping[str, Sequence[Size]], cause: str) -> ShapeError:
    advice = "Choose others, export it with these, or change that node with EditGraph"
    return ShapeError(f"The model cannot take the shapes {dict(shapes)}: {cause.rstrip('.')}. {advice}.")


def check_rank(name: str, stated: Sequence[Size] | None, sizes: Sequence[Size]) -> None:
    if stated is not None and len(stated) != len(sizes):
        raise ShapeError(f"shapes[{name!r}] has {len(sizes)} sizes, but the input has {len(stated)}: {list(stated)}.")


def _check_stay_open(walk: Inference, opened: Collection[tuple[str | None, int]]) -> None:
    """An export for one size often spells that size out in a Reshape."""
    inputs = {value.name: sizes_of(value) or [] for value in walk.model.graph.inputs}
    symbols = {inputs[name][axis] for name, axis in opened}
    for node in walk.model.graph:
        if is_op(node, "Reshape") and (after := static_shape(node.outputs[0])) is not None:
            sizes = [size for size in sizes_of(node.inputs[0]) or () if not isinstance(size, int)]
            if len(sizes) == 1 and sizes[0] in symbols:
                raise walk.in_own_terms(conflict(node, f"it always reshapes to {after}"))
