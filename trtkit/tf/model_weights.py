"""Freeze a model with the values in a TF2 checkpoint or a Keras weight file, which are never assigned to it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trtkit.errors import FileError, OptionError, brief, listing, suggestion
from trtkit.optional import is_keras_model, is_tf_function
from trtkit.recognition import KERAS_WEIGHTS, wrong_file
from trtkit.tf.checkpoint import find_prefix
from trtkit.tf.freeze import as_tf_specs, freeze, input_names, trace
from trtkit.tf.graph import TfGraph
from trtkit.tf.keras_model import from_keras, keras
from trtkit.tf.object_graph import read_values
from trtkit.tf.prune import make_tf_graph
from trtkit.tf.runtime import on_cpu, tf
from trtkit.watch import watch_path

_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras", ".json")


def from_model(
    path: Path, model: Any, input_signature: Any, outputs: Sequence[str] | None, root: str | None
) -> TfGraph:
    with on_cpu():
        if is_keras_model(model):
            graph = _from_keras(path, model, input_signature, root)
        elif path.suffix in _KERAS_SUFFIXES:
            raise OptionError(f"{str(path)!r} is a Keras file, so model must be a Keras model.")
        else:
            concrete = _trace_module(model, input_signature)
            variables = [*model.variables, *concrete.variables]
            graph = freeze(
                concrete, input_names(concrete), values=read_values(find_prefix(path), model, variables, root)
            )
    if outputs is None:
        return graph
    for name in outputs:
        if name not in graph.outputs:
            raise OptionError(
                f"outputs names {name!r}, which the model does not give. {suggestion(name, graph.outputs)}"
            )
    chosen = make_tf_graph(graph.graph_def, graph.input_tensors, {name: graph.output_tensors[name] for name in outputs})
    return dataclasses.replace(chosen, layers=graph.layers)


def _trace_module(module: Any, input_signature: Any) -> Any:
    if callable(module):
        function = module.__call__ if is_tf_function(module.__call__) else tf.function(module.__call__)
    else:
        functions = {
            name: f for name, f in tf.train.TrackableView.children(module, "savedmodel").items() if is_tf_function(f)
        }
        if len(functions) != 1:
            raise OptionError(f"The module has the tf.functions {listing(functions)}. Give it a __call__ method.")
        (function,) = functions.values()
    return trace(function, *as_tf_specs(input_signature or ()))


def _from_keras(path: Path, model: Any, input_signature: Any, root: str | None) -> TfGraph:
    if not model.built:
        raise OptionError(f"The Keras model {model.name!r} has no weights yet. Build it, or call it once.")
    with _attributes_kept(model):
        if path.suffix in _KERAS_SUFFIXES:
            values = _read_keras_weights(path, model)
        else:
            values = read_values(find_prefix(path), model, [weight.value for weight in model.weights], root)
        with keras.StatelessScope([(weight, values[id(weight.value.handle)]) for weight in model.weights]):
            for layer in model._flatten_layers():
                if isinstance(layer, keras.layers.Normalization):
                    layer.finalize_state()  # it computes with copies of its weights
        return from_keras(model, input_signature, values)


@contextlib.contextmanager
def _attributes_kept(model: Any) -> Iterator[None]:
    """Some layers keep what they load in plain attributes."""
    before = [(vars(layer), dict(vars(layer))) for layer in model._flatten_layers()]
    try:
        yield
    finally:
        for attributes, saved in before:
            for name in attributes.keys() - saved.keys():
                del attributes[name]
            attributes.update(saved)


def _read_keras_weights(path: Path, model: Any) -> dict[int, Any]:
    for file in [path, *(path.parent.glob("*.weights.h5") if path.suffix == ".json" else ())]:  # with its shards
        watch_path(file)
    if vars(model).get("optimizer") is not None:
        vars(model)["optimizer"] = None  # loading would build it
    try:
        with keras.StatelessScope() as scope:  # it collects assignments rather than making them
            model.load_weights(path.absolute())
    except Exception as error:  # Keras raises whatever its readers and the layers' code raise
        if isinstance(error, ValueError) and path.is_file():
            raise FileError(
                f"{str(path)!r} does not suit the model: {brief(error, 400)} Pass the model that saved it."
            ) from error
        raise wrong_file(path, KERAS_WEIGHTS, brief(error, 300)) from error
    if missing := [weight.path for weight in model.weights if scope.get_current_value(weight) is None]:
        raise FileError(f"{str(path)!r} has no value for {listing(missing)}. Pass the model that saved it.")
    return {id(weight.value.handle): scope.get_current_value(weight).numpy() for weight in model.weights}
