"""Loaders that give a `TfGraph`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from trtkit.errors import OptionError
from trtkit.files import PathLike, as_path
from trtkit.loaders.base import (
    Loader,
    Source,
    check_lazy,
    check_path_source,
    check_source,
    is_lazy,
    resolve,
    resolve_path,
)
from trtkit.optional import is_instance, is_keras_model, is_tf_function
from trtkit.tensors import as_names, as_tensor_names, by_public_name
from trtkit.tf.graph import TfGraph
from trtkit.watch import watch, watch_path

if TYPE_CHECKING:
    from trtkit.tf.inference import Choices


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SettlingLoader(Loader[TfGraph]):
    """A loader of graphs that may hold what training left behind.

    Args:
        constants: A fixed value for each of these placeholders, such as `{"is_training": False}`.
        dropout: Whether to `"remove"` or `"keep"` dropout that no placeholder turns off.
    """

    constants: Mapping[str, Any] | None = None
    dropout: Literal["remove", "keep"] | None = None

    def __post_init__(self) -> None:
        if self.dropout not in ("remove", "keep", None):
            raise OptionError(f'dropout must be "remove" or "keep", not {self.dropout!r}.')
        if self.constants is not None:
            self._set(constants={name: np.array(v) for name, v in by_public_name(self.constants, "constants").items()})

    def _choices(self) -> Choices:
        from trtkit.tf.inference import Choices

        return Choices(self.constants or {}, self.dropout)


@dataclass(frozen=True, eq=False, repr=False)
class LoadFrozenGraph(SettlingLoader):
    """A frozen graph, from a binary or text file or from a `GraphDef`.

    Args:
        inputs: The tensors to feed; by default the placeholders. Naming inner tensors cuts the graph there.
        outputs: The tensors to compute; by default the results that nothing else uses.
    """

    path: Source[PathLike] | Any
    _: KW_ONLY
    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _is_graph_def(self.path):
            check_path_source(self.path, "LoadFrozenGraph's source")
        self._set(inputs=as_tensor_names(self.inputs, "inputs"), outputs=as_tensor_names(self.outputs, "outputs"))

    def _load(self) -> TfGraph:
        from trtkit.tf.frozen import from_graph_def, read_graph_def

        source = resolve(self.path)
        if _is_graph_def(source):
            original, source = source, type(source)()
            source.CopyFrom(original)
        else:
            path = as_path(source, "LoadFrozenGraph's source")
            watch_path(path)
            source = read_graph_def(path)
        return from_graph_def(source, self.inputs, self.outputs, self._choices())


def _is_graph_def(value: object) -> bool:
    return is_instance(value, "tensorflow.core.framework.graph_pb2", "GraphDef")


@dataclass(frozen=True, eq=False, repr=False)
class LoadSavedModel(SettlingLoader):
    """A TF1 or TF2 SavedModel. Its tensors are named by the signature's keys.

    Args:
        signature: By default `serving_default`, or the only one there is.
        tags: Those of the graph to load; by default `serve`, or those of the only graph.
    """

    path: Source[PathLike]
    _: KW_ONLY
    signature: str | None = None
    tags: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(tags=None if self.tags is None else as_names(self.tags, "tags"))
        check_path_source(self.path, "LoadSavedModel's source")
        if not isinstance(self.signature, str | None):
            raise OptionError(f"signature must be a signature's name, not {self.signature!r}.")

    def _load(self) -> TfGraph:
        from trtkit.tf.saved_model import from_saved_model

        path = resolve_path(self.path, "LoadSavedModel's source")
        folder = path.parent if path.stem == "saved_model" and path.is_file() else path
        for part in ("saved_model.pb", "saved_model.pbtxt", "variables", "assets"):
            watch_path(folder / part)
        return from_saved_model(folder, self.signature, self.tags, self._choices())


@dataclass(frozen=True, eq=False, repr=False)
class LoadKeras(Loader[TfGraph]):
    """A Keras 3 model, in memory or in a `.keras` or `.h5` file, frozen for inference.

    Args:
        input_signature: `tf.TensorSpec`s, nested like the model's inputs. A subclassed model needs them
            unless it has been called on a single tensor.
        custom_objects: The classes and functions of your own that a file names, by name.
    """

    model_or_path: Any
    _: KW_ONLY
    input_signature: Any = None
    custom_objects: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.custom_objects, Mapping | None):
            raise OptionError("custom_objects must be a dict of classes and functions by name.")
        self._set(custom_objects=dict(self.custom_objects or {}))
        if not is_keras_model(self.model_or_path):
            check_path_source(self.model_or_path, "LoadKeras's source, unless it is a Keras 3 model,")

    def _load(self) -> TfGraph:
        from trtkit.tf.keras_model import from_keras, read_keras, watch_weights

        model = resolve(self.model_or_path)
        if is_keras_model(model):
            graph = from_keras(model, self.input_signature)
            watch_weights(model)  # after tracing, which builds a model that was never called
            return graph
        path = as_path(model, "LoadKeras's source, unless it is a Keras 3 model,")
        watch_path(path)
        return from_keras(read_keras(path, self.custom_objects), self.input_signature)

    def _is_at_hand(self) -> bool:
        return is_keras_model(self.model_or_path) or super()._is_at_hand()  # custom layers do not pickle


@dataclass(frozen=True, eq=False, repr=False)
class LoadTfFunction(Loader[TfGraph]):
    """A `tf.function`, traced and frozen. Inputs are named by its arguments, outputs by their dict keys.

    Args:
        input_signature: A `tf.TensorSpec` for each argument, unless the function has them already.
    """

    function: Any
    input_signature: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        if is_lazy(self.function):
            check_lazy(self.function, "LoadTfFunction, which takes a tf.function,")
        else:
            _check_tf_function(self.function)
        if not isinstance(self.input_signature, list | tuple | None):
            raise OptionError("input_signature must be a list with a tf.TensorSpec for each argument.")

    def _load(self) -> TfGraph:
        from trtkit.tf.freeze import from_function

        return from_function(_check_tf_function(resolve(self.function)), self.input_signature)

    def _is_at_hand(self) -> bool:
        return is_tf_function(self.function) or super()._is_at_hand()


def _check_tf_function(value: object) -> object:
    if not is_tf_function(value):
        raise OptionError(f"LoadTfFunction takes a tf.function, not {type(value).__name__}.")
    return value


@dataclass(frozen=True, eq=False, repr=False)
class SaveGraph(Loader[TfGraph]):
    """Writes a TensorFlow model, then passes it on.

    Args:
        path: For a binary `GraphDef`, which `LoadFrozenGraph` loads with the same inputs and outputs.
        tensorboard_dir: A folder for TensorBoard to show the graph from.
    """

    graph: Any
    path: PathLike | None = None
    tensorboard_dir: PathLike | None = None

    def __post_init__(self) -> None:
        check_tf_source(self.graph, "SaveGraph")
        if self.path is None and self.tensorboard_dir is None:
            raise OptionError("SaveGraph has nowhere to write. Give it path=, tensorboard_dir= or both.")
        self._set(graph=with_tf_loader(self.graph))
        for option in ("path", "tensorboard_dir"):
            if (value := getattr(self, option)) is not None:
                as_path(value, f"SaveGraph's {option}")

    def _load(self) -> TfGraph:
        from trtkit.tf.saving import with_user_names, write_events, write_graph

        graph = resolve_tf(self.graph, "SaveGraph")
        graph_def = with_user_names(graph)
        if self.path is not None:
            write_graph(graph_def, path := as_path(self.path, "path"))
            watch_path(path)
        if self.tensorboard_dir is not None:
            write_events(graph_def, folder := as_path(self.tensorboard_dir, "tensorboard_dir"))
            watch(folder.exists)
        return graph


def is_tf_model(value: object) -> bool:
    return isinstance(value, TfGraph) or is_keras_model(value) or is_tf_function(value) or _is_graph_def(value)


def check_tf_source(source: object, what: str) -> None:
    advice = "Load one with LoadFrozenGraph, LoadSavedModel or LoadKeras"
    check_source(source, what, is_tf_model, "a TensorFlow model", advice)


def with_tf_loader(source: Any) -> Any:
    """The loader that a bare TensorFlow model implies. Any other source stays as it is."""
    if is_keras_model(source):
        return LoadKeras(source)
    if is_tf_function(source):
        return LoadTfFunction(source)
    return LoadFrozenGraph(source) if _is_graph_def(source) else source


def resolve_tf(source: object, what: str) -> TfGraph:
    model = resolve(source)
    check_tf_source(model, what)
    return resolve(with_tf_loader(model))
