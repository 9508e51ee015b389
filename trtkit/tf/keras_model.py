"""Freeze a Keras model."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trtkit.errors import ConversionError, FileError, brief, listing
from trtkit.optional import require
from trtkit.recognition import KERAS_MODEL, wrong_file
from trtkit.tf.freeze import as_tf_specs, freeze, leaf_names, trace, watch_variables
from trtkit.tf.graph import TfGraph
from trtkit.tf.runtime import on_cpu, tf

keras = require("keras", extra="tensorflow")

# Options that Keras 2 always wrote and Keras 3 rejects, with the value at which they change nothing.
_DROPPED_OPTIONS = dict.fromkeys(("LSTM", "GRU", "SimpleRNN"), ("time_major", False)) | dict.fromkeys(
    ("DepthwiseConv1D", "DepthwiseConv2D", "Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"), ("groups", 1)
)
_SUFFIXES = {b"PK\x03\x04": ".keras", b"\x89HDF": ".h5"}
_FROM_KERAS_2 = "Error when deserializing|Unrecognized keyword|tf_keras|TFOpLambda|SlicingOpLambda|TensorFlowOpLayer"


def read_keras(path: Path, custom_objects: Mapping[str, Any] | None) -> Any:
    named = path
    try:
        with _named_by_content(path) as named, on_cpu():
            known = {n: _accepting(n, *option) for n, option in _DROPPED_OPTIONS.items() if named.suffix != ".keras"}
            known |= custom_objects or {}
            # Safe mode refuses Lambda layers, whose stored code would run. The path is absolute so
            # that Keras never takes it for a URL.
            return keras.saving.load_model(named.absolute(), known, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises whatever its readers and the layers' code raise
        cause = brief(str(error).replace(str(named), str(path)) or error, 300)
        if re.search(_FROM_KERAS_2, str(error)):
            raise FileError(
                f"Keras {keras.__version__} cannot rebuild the model in {str(path)!r}: {cause} If Keras 2 "
                "wrote it, load it with the tf_keras package, call model.export(folder), and use LoadSavedModel."
            ) from error
        if "Could not locate" in str(error) or "Unknown layer" in str(error) or "safe_mode" in str(error):
            raise FileError(
                f"{str(path)!r} holds custom layers or code: {cause} Pass its classes and functions "
                "as custom_objects=. If you trust the file, you can also load it with keras.saving.load_model and "
                "pass the model to LoadKeras."
            ) from error
        raise wrong_file(path, KERAS_MODEL, cause) from error


@contextlib.contextmanager
def _named_by_content(path: Path) -> Iterator[Path]:
    """Keras picks its reader by the suffix alone, so a file with another is read through a link."""
    suffix = None
    if path.is_file():
        with path.open("rb") as file:
            suffix = _SUFFIXES.get(file.read(4))
    if suffix in (None, path.suffix):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, f"model{suffix}")).symlink_to(path.absolute())
        yield link


def _accepting(name: str, option: str, neutral: object) -> type:
    layer = getattr(keras.layers, name)

    def from_config(_: type, config: dict[str, Any]) -> Any:
        return layer.from_config({key: value for key, value in config.items() if (key, value) != (option, neutral)})

    return type(name, (layer,), {"from_config": classmethod(from_config)})


def from_keras(model: Any, input_signature: Any, values: Mapping[int, Any] | None = None) -> TfGraph:
    """`values` is as for `freeze`."""
    if (backend := keras.backend.backend()) != "tensorflow":
        raise ConversionError(f"Keras runs on {backend}. Set KERAS_BACKEND=tensorflow before importing it.")
    if stateful := [layer.name for layer in model._flatten_layers() if getattr(layer, "stateful", False)]:
        raise ConversionError(
            f"The layers {listing(stateful)} keep state from one call to the next, and an engine has none. Build "
            "them with stateful=False and return_state=True, and pass the state in as initial_state."
        )
    inputs, outputs = _symbolic_ends(model)
    if input_signature is not None:
        specs = as_tf_specs(input_signature)
        specs = specs[0] if isinstance(specs, list | tuple) and len(specs) == 1 else specs
    elif inputs is not None:
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), inputs)
    else:
        specs = _specs_from_build(model)

    input_names = leaf_names(specs, lambda spec: spec.name, "input")
    if inputs is not None and not any(spec.name for spec in tf.nest.flatten(specs)):
        input_names = leaf_names(inputs, _layer_name, "input")

    def call(*tensors: Any) -> Any:
        return model(tf.nest.pack_sequence_as(specs, tensors), training=False)

    concrete = trace(tf.function(call), *tf.nest.flatten(specs))
    output_names = None if outputs is None else leaf_names(outputs, _layer_name, "output")
    graph = freeze(concrete, input_names, output_names, values)
    return dataclasses.replace(graph, layers=_layers_by_node(model, graph.graph_def))


def watch_weights(model: Any) -> None:
    # Not `variables`: those include metrics and random state, which change with no effect on inference.
    watch_variables(lambda: model.weights)


def _symbolic_ends(model: Any) -> tuple[Any, Any]:
    """A functional or sequential model's inputs and outputs, nested as it takes and gives them."""
    if isinstance(model, keras.Sequential):
        model = getattr(model, "_functional", None)
    return (model.input, model.output) if isinstance(model, keras.Function) else (None, None)


def _layer_name(tensor: Any) -> str:
    return tensor._keras_history.operation.name


def _specs_from_build(model: Any) -> Any:
    shape = (model.get_build_config() or {}).get("input_shape")
    if not isinstance(shape, list | tuple) or not all(isinstance(size, int | None) for size in shape):
        raise ConversionError(
            f"The Keras model {model.name!r} does not state its inputs. "
            "Pass LoadKeras(model, input_signature=[tf.TensorSpec(shape, dtype, name), ...])."
        )
    return tf.TensorSpec((None, *shape[1:]), model.input_dtype)


def _layers_by_node(model: Any, graph_def: Any) -> dict[str, list[tuple[str, str]]]:
    """Keras runs each layer in a name scope, which TensorFlow numbers when it is entered again."""
    classes = {layer.name: type(layer).__name__ for layer in model._flatten_layers(include_self=False)}
    layers = {}
    for node in graph_def.node:
        root, *scopes = node.name.split("/")
        names = []
        for scope in scopes[:-1]:
            # Before 3.16 Keras enters every scope twice, the model's too, so each has a number.
            as_is = root == model.name and scope in classes
            names.append(scope if as_is else re.sub(r"_\d+$", "", scope))
        layers[node.name] = [(name, classes[name]) for name in names if name in classes]
    return layers
