"""Choose the ops that stay on TensorFlow: those known to need it, and their neighbours where that saves a border."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from trtkit.dag import users_of
from trtkit.errors import ConversionError
from trtkit.onnx import reasons
from trtkit.tf.distrust import reason_to_distrust
from trtkit.tf.editing import SELECT_BOXES
from trtkit.tf.functions import called_functions, functions_by_name
from trtkit.tf.graph import producer
from trtkit.tf.nodes import reach
from trtkit.tf.runtime import tf
from trtkit.tf.units import Unit

Faults = dict[str, str]  # by the name of an op in the main graph

_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_HEAVY = ("Conv", "MatMul", "Einsum", "While", "Enter", "PyFunc", "NonMaxSuppression")
_SETTLE_SIZES = ("Resize", "CropAndResize", "ScaleAndTranslate")
_RAGGED = ("Ragged", "Sparse", "Segment", "Bincount", "Unique", "Where")
_NOT_IN_ENGINES = {tf.float64, tf.int16, tf.uint16, tf.uint32, tf.uint64}
_MOST_BOOKKEEPING_ELEMENTS = 4


def screen(graph: Any, graph_def: Any, outputs: Iterable[str], *, mixed: bool) -> Faults:
    """Unless `mixed`, only the ops that would convert and be wrong."""
    from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

    functions = functions_by_name(graph_def)
    calls = {node.name: list(called_functions(node)) for node in graph_def.node} if functions else {}

    def within(op: Any) -> Iterator[Any]:
        yield op
        for name in calls.get(op.name, ()) if op.graph is graph else called_functions(op.node_def):
            arguments = len(functions[name].signature.input_arg)
            shapes = [tensor.shape for tensor in op.inputs[len(op.inputs) - arguments :]]
            with graph.as_default():
                try:  # a loop's shapes may change from turn to turn, but its results' hold for all
                    shapes = [tensor.shape for tensor in op.outputs] if "While" in op.type else shapes
                    body = function_def_to_graph(functions[name], input_shapes=shapes, include_library_functions=False)
                except (ValueError, tf.errors.OpError):
                    body = function_def_to_graph(functions[name])
            for inner in _live(body, [tensor.name for tensor in body.outputs]):
                yield from within(inner)

    judge: Callable[[Any], str | None] = _reason if mixed else reason_to_distrust
    faults = {}
    for op in _live(graph, outputs):
        if found := [(inner.type == op.type, reason) for inner in within(op) if (reason := judge(inner))]:
            faults[op.name] = min(found, key=lambda pair: (pair[0], pair[1] == reasons.STRINGS))[1]  # the most telling
    return faults


def _live(graph: Any, outputs: Iterable[str]) -> list[Any]:
    """Without the checks and summaries that merely run first."""
    ops = {op.name: op for op in graph.get_operations()}
    live = reach(map(producer, outputs), lambda name: (tensor.op.name for tensor in ops[name].inputs))
    return [op for name, op in ops.items() if name in live and op.type != "Placeholder"]


def _reason(op: Any) -> str | None:
    if op.type in _PYTHON and op.get_attr("token") != SELECT_BOXES.encode():
        raise ConversionError(
            f"{op.name!r} calls Python (tf.py_function or tf.numpy_function), which no converted graph can hold. "
            "Write it with TensorFlow ops, or call it outside the model and feed its result as an input."
        )
    if op.type.startswith("LookupTable"):
        return reasons.TABLE
    if op.type != "Const" and any(tensor.dtype == tf.string for tensor in (*op.inputs, *op.outputs)):
        decodes = op.type.startswith(("Decode", "Parse"))
        return reasons.DECODES if decodes else reasons.STRINGS
    return reason_to_distrust(op)


def units_on_tensorflow(units: Sequence[Unit], faults: Mapping[str, str]) -> dict[Unit, str]:
    kept: dict[Unit, str] = {}
    follows: set[Unit] = set()  # cheap work on nothing but what TensorFlow gives
    left_there: set[str] = set()
    for unit in units:
        given = [tensor for tensor in unit.inputs if tensor.op.name in left_there]
        if cause := next((op for op in unit.ops if op.name in faults), None):
            kept[unit] = reasons.SHARES_UNIT.format(repr(cause.name))
        elif any(tensor.shape.rank is None for tensor in given):  # tf2onnx would take it for a scalar
            kept[unit] = reasons.UNRANKED
        elif _is_light(unit) and any(tensor.dtype in _NOT_IN_ENGINES for tensor in given):
            kept[unit] = reasons.SHARES_TYPE
        elif unit.sources and _is_light(unit) and all(source in kept or source in follows for source in unit.sources):
            follows.add(unit)
            if any(word in unit.ops[0].type for word in _RAGGED) and any(
                t.shape.num_elements() is None for t in unit.inputs
            ):
                kept[unit] = reasons.RAGGED
        if unit in kept:
            left_there.update(op.name for op in unit.ops)

    users = users_of({unit: unit.sources for unit in units})
    for unit in reversed(units):
        if unit in kept or not _is_light(unit):
            continue
        serves = bool(users[unit]) and all(user in kept for user in users[unit])
        open_sizes = unit in follows and any(
            None in (t.shape.as_list()[1:] if t.shape else [None]) for t in unit.inputs
        )
        if open_sizes and (serves or unit.ops[0].type.startswith(_SETTLE_SIZES)):
            kept[unit] = reasons.OPEN_SIZE
        elif serves and any(tensor.dtype in _NOT_IN_ENGINES for tensor in unit.outputs):
            kept[unit] = reasons.SHARES_TYPE
        elif serves and _is_bookkeeping(unit, small_floats=unit in follows):
            kept[unit] = reasons.BOOKKEEPING
    return kept


def _is_light(unit: Unit) -> bool:
    return not any(word in op.type for op in unit.ops for word in _HEAVY)


def _is_bookkeeping(unit: Unit, *, small_floats: bool) -> bool:
    def counts(tensor: Any) -> bool:
        size = tensor.shape.num_elements()
        return not tensor.dtype.is_floating or (
            small_floats and size is not None and size <= _MOST_BOOKKEEPING_ELEMENTS
        )

    return unit.ops[0].type in ("Shape", "Size") or all(map(counts, (*unit.inputs, *unit.outputs)))
