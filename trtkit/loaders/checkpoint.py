"""The loader of TensorFlow's checkpoints and Keras's weight files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from trtkit.errors import OptionError
from trtkit.files import PathLike
from trtkit.loaders.base import Source, check_path_source, check_source, resolve_path
from trtkit.loaders.tf import SettlingLoader
from trtkit.optional import is_instance, is_keras_model
from trtkit.tensors import as_tensor_names
from trtkit.tf.graph import TfGraph


@dataclass(frozen=True, eq=False, repr=False)
class LoadCheckpoint(SettlingLoader):
    """A checkpoint with its trained values: its prefix, one of its files, or its folder for the latest.

    Args:
        model: For a TF2 checkpoint or a Keras weight file: a Keras model, a `tf.Module`, or a function that makes
            one. It keeps its own values. A TF1 checkpoint has its graph in its `.meta` file instead.
        inputs: As for `LoadFrozenGraph`; only without `model`.
        outputs: The tensors to compute, or those to keep of the model's.
        input_signature: The `tf.TensorSpec`s of a model that does not state its inputs.
        root: The model's name in a TF2 checkpoint that holds several like it, such as `"ema"`.
    """

    path: Source[PathLike]
    _: KW_ONLY
    model: Any = None
    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    input_signature: Any = None
    root: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_path_source(self.path, "LoadCheckpoint's source")
        self._set(inputs=as_tensor_names(self.inputs, "inputs"), outputs=as_tensor_names(self.outputs, "outputs"))
        if self.model is not None:
            _check_model(self.model)
        unsuited = ("input_signature", "root") if self.model is None else ("inputs", "constants", "dropout")
        for option in unsuited:
            if getattr(self, option) is not None:
                kind = "with" if self.model is None else "without"
                raise OptionError(f"LoadCheckpoint takes {option}= only {kind} model=. Leave it out.")

    def _load(self) -> TfGraph:
        from trtkit.tf.checkpoint import find_prefix, from_meta_graph

        path = resolve_path(self.path, "LoadCheckpoint's source")
        if self.model is None:
            return from_meta_graph(find_prefix(path), self.inputs, self.outputs, self._choices())

        from trtkit.tf.model_weights import from_model
        from trtkit.tf.runtime import on_cpu

        model = self.model
        with on_cpu():
            while not _is_model(model):
                _check_model(model := model())
        return from_model(path, model, self.input_signature, self.outputs, self.root)

    def _is_at_hand(self) -> bool:
        return _is_model(self.model) or super()._is_at_hand()


def _is_model(value: object) -> bool:
    return is_keras_model(value) or is_instance(value, "tensorflow", "Module")


def _check_model(value: object) -> None:
    if not _is_model(value):  # a module is callable, but a value
        wanted = "a Keras model or a tf.Module"
        check_source(value, "LoadCheckpoint's model", _is_model, wanted, "Pass one, or a function that makes one")
