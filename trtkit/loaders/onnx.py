"""Loaders that give an `onnx.ModelProto`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from trtkit.files import PathLike, as_path
from trtkit.loaders.base import Loader, Source, check_path_source, check_source, resolve, resolve_path
from trtkit.loaders.tf import check_tf_source, is_tf_model, resolve_tf
from trtkit.optional import is_instance
from trtkit.tensors import as_count, by_public_name
from trtkit.tf.graph import TfGraph
from trtkit.watch import watch_path

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True, eq=False, repr=False)
class LoadOnnx(Loader["onnx.ModelProto"]):
    """An ONNX file, with its weights. Above 2 GB the large ones stay in their files, which the model then names.

    Args:
        external_data_dir: Where the weights that it keeps in other files lie; by default beside it.
    """

    path: Source[PathLike]
    _: KW_ONLY
    external_data_dir: PathLike | None = None

    def __post_init__(self) -> None:
        check_path_source(self.path, "LoadOnnx's source")
        if self.external_data_dir is not None:
            as_path(self.external_data_dir, "external_data_dir")

    def _load(self) -> onnx.ModelProto:
        from trtkit.onnx.io import read_onnx

        folder = None if self.external_data_dir is None else as_path(self.external_data_dir, "external_data_dir")
        return read_onnx(resolve_path(self.path, "LoadOnnx's source"), folder)


@dataclass(frozen=True, eq=False, repr=False)
class OnnxFromTf(Loader["onnx.ModelProto"]):
    """A TensorFlow model as ONNX, with the same tensor names.

    Args:
        ranks: The rank of each input for which the graph states none.
    """

    graph: Any
    _: KW_ONLY
    ranks: Mapping[str, int] | None = None

    def __post_init__(self) -> None:
        check_tf_source(self.graph, "OnnxFromTf")
        ranks = by_public_name(self.ranks or {}, "ranks")
        self._set(ranks={name: as_count(rank, f"ranks[{name!r}]", least=0) for name, rank in ranks.items()})

    def _load(self) -> onnx.ModelProto:
        return as_onnx(resolve_tf(self.graph, "OnnxFromTf"), self.ranks)


@dataclass(frozen=True, eq=False, repr=False)
class SaveOnnx(Loader["onnx.ModelProto"]):
    """Writes a model as one ONNX file, or above 2 GB as two, and passes it on."""

    model: Any
    path: PathLike

    def __post_init__(self) -> None:
        check_model_source(self.model, "SaveOnnx")
        as_path(self.path, "SaveOnnx's path")

    def _load(self) -> onnx.ModelProto:
        from trtkit.onnx.io import write_onnx

        model, path = as_onnx(resolve_model(self.model, "SaveOnnx")), as_path(self.path, "SaveOnnx's path")
        write_onnx(model, path)
        watch_path(path)
        return model


def _is_model(value: object) -> bool:
    return is_tf_model(value) or is_instance(value, "onnx", "ModelProto")


def check_model_source(source: object, what: str) -> None:
    advice = "Pass a model, or a loader of one"
    if isinstance(source, str | os.PathLike):
        advice = "Wrap the path in a loader, such as LoadOnnx(path) or LoadSavedModel(path)"
    check_source(source, what, _is_model, "an ONNX or TensorFlow model", advice)


def resolve_model(source: object, what: str) -> onnx.ModelProto | TfGraph:
    model = resolve(source)
    check_model_source(model, what)
    return resolve_tf(model, what) if is_tf_model(model) else model


def as_onnx(
    model: onnx.ModelProto | TfGraph, ranks: Mapping[str, int] | None = None, *, lower: bool = True, mixed: bool = False
) -> onnx.ModelProto:
    if isinstance(model, TfGraph):
        from trtkit.tf.export import to_onnx

        return to_onnx(model, ranks, merge_nms=lower, mixed=mixed)
    return model
