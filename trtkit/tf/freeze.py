"""Freeze a traced TensorFlow function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from trtkit.errors import ConversionError, OptionError, TrtkitError, brief
from trtkit.tensors import TensorSpec, public_name
from trtkit.tf.functions import inline_calls
from trtkit.tf.graph import TfGraph
from trtkit.tf.nodes import by_name, keep_only
from trtkit.tf.prune import ancestors, make_tf_graph
from trtkit.tf.repair import repair
from trtkit.tf.runtime import eagerly, on_cpu, tf
from trtkit.tf.tables import embed_files, embed_live_table
from trtkit.tf.variables import drop_updates, with_constants
from trtkit.watch import watch_state


def watch_variables(variables: Callable[[], Iterable[Any]]) -> None:
    def digest() -> bytes:
        state = xxhash.xxh3_128()
        with eagerly():
            for variable in variables():
                value = np.ascontiguousarray(variable.numpy()).reshape(-1)
                state.update(repr(value.tolist()).encode() if value.dtype == object else value.view(np.uint8).data)
        return state.digest()

    watch_state(digest)


def leaves(structure: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Each leaf with its keys and indices, in the order of `tf.nest.flatten`."""
    if isinstance(structure, Mapping):
        children: Iterable[tuple[str | int, Any]] = sorted(structure.items())
    elif isinstance(structure, list | tuple):
        children = zip(getattr(structure, "_fields", range(len(structure))), structure, strict=True)
    else:
        yield path, structure
        return
    for key, child in children:
        yield from leaves(child, (*path, key))


def leaf_names(structure: Any, name_of: Callable[[Any], str | None], stem: str) -> list[str]:
    """A leaf is named by its dict keys if it has any, else by `name_of`, else by `stem` and its place."""
    names: list[str] = []
    for index, (path, leaf) in enumerate(leaves(structure)):
        if any(isinstance(key, str) for key in path):
            name = "/".join(map(str, path))
        else:
            name = name_of(leaf) or f"{stem}_{index}"
        names.append(f"{name}_{index}" if name in names else name)
    return names


def as_tf_specs(signature: Any) -> Any:
    def convert(spec: object) -> Any:
        if isinstance(spec, TensorSpec):
            return tf.TensorSpec(spec.shape, spec.dtype)
        if not isinstance(spec, tf.TensorSpec):
            raise OptionError(f"input_signature must hold tf.TensorSpec objects, not {spec!r:.80}.")
        return spec

    return tf.nest.map_structure(convert, signature)


def trace(function: Any, *specs: Any) -> Any:
    try:
        with eagerly():
            return function.get_concrete_function(*specs)
    except TrtkitError:
        raise
    except Exception as error:  # the user's own code runs here
        raise ConversionError(
            f"TensorFlow cannot trace the model: {brief(error)} Check that input_signature suits it."
        ) from error


def freeze(
    concrete: Any,
    input_names: Sequence[str],
    output_names: Sequence[str] | None = None,
    values: Mapping[int, Any] | None = None,
) -> TfGraph:
    """The names follow the order of the function's flattened inputs and outputs.

    `values` replaces the content of variables and tables, by the `id` of their handles.
    """
    results = tf.nest.flatten(concrete.structured_outputs)
    names = output_names or leaf_names(concrete.structured_outputs, lambda _: None, "output")
    names = [name for name, result in zip(names, results, strict=True) if result is not None]
    if not names or len(names) != len(concrete.outputs):
        raise ConversionError("The model must return dense tensors. Convert sparse and ragged ones inside it.")
    try:
        with on_cpu():
            graph_def = _frozen_graph_def(concrete, values or {})
    except TrtkitError:
        raise
    except (ValueError, TypeError, tf.errors.OpError) as error:
        raise ConversionError(f"TensorFlow cannot freeze the model: {brief(error)} Export it for inference.") from error
    arguments = concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]
    if len(input_names) != len(arguments):
        raise ConversionError("The model must take dense tensors. Build sparse and ragged ones inside it.")
    return make_tf_graph(
        graph_def,
        inputs={public_name(name): t.name for name, t in zip(input_names, arguments, strict=True)},
        outputs={public_name(name): t.name for name, t in zip(names, concrete.outputs, strict=True)},
    )


def _frozen_graph_def(concrete: Any, values: Mapping[int, Any]) -> Any:
    # TensorFlow's convert_variables_to_constants_v2 takes five times as long, and replaces functions in the
    # user's eager context.
    graph_def, outputs = concrete.graph.as_graph_def(), [tensor.name for tensor in concrete.outputs]
    repair(graph_def)
    inline_calls(graph_def, [*outputs, *(tensor.name for tensor in concrete.inputs)])
    nodes = by_name(graph_def)
    if drop_updates(graph_def, nodes, outputs):
        keep_only(graph_def, ancestors(nodes, [*outputs, *(tensor.name for tensor in concrete.inputs)]))
    variables = {id(variable.handle): variable for variable in concrete.variables}
    constants = {}
    for outer, inner in concrete.graph.captures:
        if id(outer) in variables or outer.dtype != tf.resource:
            constants[inner.op.name] = (
                values[id(outer)] if id(outer) in values else variables.get(id(outer), outer).numpy()
            )
        else:
            embed_live_table(graph_def, nodes[inner.op.name], outer, values.get(id(outer)))
    graph_def = with_constants(graph_def, constants)
    embed_files(graph_def)
    return graph_def


def input_names(concrete: Any) -> list[str]:
    specs = tf.nest.flatten(concrete.structured_input_signature)
    return [spec.name for spec in specs if isinstance(spec, tf.TensorSpec)]


def from_function(function: Any, input_signature: Any) -> TfGraph:
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        concrete = function
    else:
        concrete = trace(function, *as_tf_specs(input_signature or ()))
    watch_variables(lambda: concrete.variables)
    return freeze(concrete, input_names(concrete))
