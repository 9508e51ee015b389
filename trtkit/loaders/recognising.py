"""The loader of any file, whatever its name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from trtkit import recognition
from trtkit.errors import OptionError
from trtkit.files import PathLike
from trtkit.loaders.base import Loader, Source, check_path_source, resolve_path
from trtkit.loaders.checkpoint import LoadCheckpoint
from trtkit.loaders.graph import LoadEngine, LoadTrtGraph
from trtkit.loaders.onnx import LoadOnnx
from trtkit.loaders.tf import LoadFrozenGraph, LoadKeras, LoadSavedModel
from trtkit.watch import watch_state

LOADERS: dict[str, Any] = {
    recognition.ONNX_MODEL: LoadOnnx,
    recognition.FROZEN_GRAPH: LoadFrozenGraph,
    recognition.SAVED_MODEL: LoadSavedModel,
    recognition.KERAS_MODEL: LoadKeras,
    recognition.CHECKPOINT: LoadCheckpoint,
    recognition.TRT_GRAPH: LoadTrtGraph,
    recognition.ENGINE: LoadEngine,
}


@dataclass(frozen=True, eq=False, repr=False)
class LoadModel(Loader[Any]):
    """Any file or folder that trtkit reads as a model, recognised by its content and not by its name.

    It gives an `onnx.ModelProto` for ONNX; a `TfGraph` for a frozen graph, a SavedModel, a Keras file or a TF1
    checkpoint; and a `TrtGraph` for a saved graph or a plain engine. An option that does not suit the file is an error.

    Args:
        inputs, outputs, constants, dropout: As for `LoadFrozenGraph`.
        signature, tags: As for `LoadSavedModel`.
        external_data_dir: As for `LoadOnnx`.
        precision: As for `LoadEngine`.
    """

    path: Source[PathLike]
    _: KW_ONLY
    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    constants: Mapping[str, Any] | None = None
    dropout: Literal["remove", "keep"] | None = None
    signature: str | None = None
    tags: str | Sequence[str] | None = None
    external_data_dir: PathLike | None = None
    precision: str | None = None

    def __post_init__(self) -> None:
        check_path_source(self.path, "LoadModel's source")
        for loader in LOADERS.values():  # each checks its own options
            loader(self.path, **self._options_of(loader))

    def chosen(self) -> Loader[Any]:
        """The loader for this very file, such as `LoadOnnx(path)`. It looks at the file, but loads nothing."""
        path = resolve_path(self.path, "LoadModel's source")
        loader = LOADERS[kind := _kind(path)]
        options = self._options_of(loader)
        for name in self._options_of(LoadModel).keys() - options.keys():
            raise OptionError(
                f"{name}= does not apply to {str(path)!r}, which is {recognition.in_short(kind)}. Leave it out."
            )
        return loader(str(path), **options)

    def _options_of(self, loader: Any) -> dict[str, Any]:
        given = {option.name: getattr(self, option.name, None) for option in fields(loader)[1:] if option.init}
        return {name: value for name, value in given.items() if value is not None and name != "path"}

    def _load(self) -> Any:
        path = resolve_path(self.path, "LoadModel's source")
        watch_state(lambda: _kind(path))
        return self.chosen()()


def _kind(path: Path) -> str:
    return recognition.recognise(path, "a model", tuple(LOADERS))
