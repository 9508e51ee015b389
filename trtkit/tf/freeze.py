"""Freeze a traced TensorFlow function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from trtkit.errors import ConversionError, OptionError, TrtkitError, brief
from trtkit.tensors import TensorSpec, public_name
from trtkit.tf.graph import TfGraph
from trtkit.tf.nodes import by_name
from trtkit.tf.prune import make_tf_graph
from trtkit.tf.runtime import on_cpu, tf
from trtkit.tf.tables import embed_files, embed_live_table
from trtkit.tf.tiled_nms import mark_tiled_nms
from trtkit.watch import watch_state


def watch_variables(variables: Callable[[], Iterable[Any]]) -> None:
    def digest() -> bytes:
        state = xxhash.xxh3_128()
        for variable in variables():
            state.update(np.ascontiguousarray(variable.numpy()).reshape(-1).view(np.uint8).data)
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
        return function.get_concrete_function(*specs)
    except TrtkitError:
        raise
    except Exception as error:  # the user's own code runs here
        raise ConversionError(
            f"TensorFlow cannot trace the model: {brief(error)} Check that input_signature suits it."
        ) from error


def freeze(concrete: Any, input_names: Sequence[str], output_names: Sequence[str] | None = None) -> TfGraph:
    """The names follow the order of the function's flattened inputs and outputs."""
    from tensorflow.python.framework import convert_to_constants as constants

    results = tf.nest.flatten(concrete.structured_outputs)
    names = output_names or leaf_names(concrete.structured_outputs, lambda _: None, "output")
    names = [name for name, result in zip(names, results, strict=True) if result is not None]
    if not names or len(names) != len(concrete.outputs):
        raise ConversionError("The model must return dense tensors. Convert sparse and ragged ones inside it.")
    try:
        # The halves of convert_variables_to_constants_v2 that do the work. The rest takes five times as
        # long, and replaces functions in the user's eager context.
        with on_cpu():
            variables = constants._FunctionConverterDataInEager(
                concrete, lower_control_flow=False, aggressive_inlining=True
            )
            graph_def, _ = constants._replace_variables_by_constants(variables)
            nodes = by_name(graph_def)
            for handle, inner in concrete.graph.captures:
                if inner.op.name not in variables.tensor_data:
                    embed_live_table(graph_def, nodes[inner.op.name], handle)
            embed_files(graph_def)
    except (ValueError, TypeError, tf.errors.OpError) as error:
        raise ConversionError(
            f"TensorFlow cannot freeze the model: {brief(error)} "
            "Export it for inference, with no lookup tables and no updates to variables."
        ) from error
    mark_tiled_nms((function.definition for function in concrete.graph._functions.values()), graph_def)
    arguments = concrete.inputs[: len(concrete.inputs) - len(concrete.captured_inputs)]
    if len(input_names) != len(arguments):
        raise ConversionError("The model must take dense tensors. Build sparse and ragged ones inside it.")
    return make_tf_graph(
        graph_def,
        inputs={public_name(name): t.name for name, t in zip(input_names, arguments, strict=True)},
        outputs={public_name(name): t.name for name, t in zip(names, concrete.outputs, strict=True)},
    )


def from_function(function: Any, input_signature: Any) -> TfGraph:
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        concrete = function
    else:
        concrete = trace(function, *as_tf_specs(input_signature or ()))
    watch_variables(lambda: concrete.variables)
    specs = tf.nest.flatten(concrete.structured_input_signature)
    return freeze(concrete, [spec.name for spec in specs if isinstance(spec, tf.TensorSpec)])
