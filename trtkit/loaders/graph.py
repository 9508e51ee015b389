"""Loaders that save and load a `TrtGraph` and its engines."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TypeVar

from trtkit.errors import MissingPackageError, NoEngineError, NoGpuError
from trtkit.files import PathLike, as_path, write_large
from trtkit.graph.archive import read_graph, write_graph
from trtkit.graph.trt_graph import TrtGraph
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
from trtkit.mapped import blocks
from trtkit.precision.names import as_precision
from trtkit.trt.library import find_tensorrt
from trtkit.trt.plugins import load_plugins
from trtkit.watch import watch_path

T = TypeVar("T")
_log = logging.getLogger("trtkit")


@dataclass(frozen=True, eq=False, repr=False)
class SaveTrtGraph(Loader[TrtGraph]):
    """Writes a `TrtGraph` as one file at `path`, for `LoadTrtGraph`, and passes it on. Call it to write."""

    graph: Source[TrtGraph]
    path: PathLike

    def __post_init__(self) -> None:
        check_graph_source(self.graph, "SaveTrtGraph")
        as_path(self.path, "SaveTrtGraph's path")

    def _load(self) -> TrtGraph:
        graph, path = resolve_graph(self.graph, "SaveTrtGraph"), as_path(self.path, "SaveTrtGraph's path")
        write_graph(graph.saved, path)
        watch_path(path)
        return graph


@dataclass(frozen=True, eq=False, repr=False)
class LoadTrtGraph(Loader[TrtGraph]):
    """A file from `SaveTrtGraph`. Engines are native code, so run only files that you trust.

    Under another TensorRT version, or another GPU where that matters, it rebuilds them and logs a warning.
    """

    path: Source[PathLike]

    def __post_init__(self) -> None:
        check_path_source(self.path, "LoadTrtGraph's source")

    def _load(self) -> TrtGraph:
        path = resolve_path(self.path, "LoadTrtGraph's source")
        watch_path(path)
        graph = TrtGraph(*read_graph(path))
        try:
            return graph.built_by(find_tensorrt(graph.program.package))
        except (MissingPackageError, NoGpuError):  # CpuRunner needs neither, and TrtRunner will raise
            return graph
        except NoEngineError as error:
            _log.warning("Only CpuRunner can run this graph. %s", error)
            return graph


@dataclass(frozen=True, eq=False, repr=False)
class SaveEngines(Loader[TrtGraph]):
    """Writes each engine into `folder` as a plain plan, and passes the graph on.

    Segment N's is `N.plan`, and its standby, if it has one, `N.standby.plan`.
    """

    graph: Source[TrtGraph]
    folder: PathLike

    def __post_init__(self) -> None:
        check_graph_source(self.graph, "SaveEngines")
        as_path(self.folder, "SaveEngines's folder")

    def _load(self) -> TrtGraph:
        graph, folder = resolve_graph(self.graph, "SaveEngines"), as_path(self.folder, "SaveEngines's folder")
        for index, step in enumerate(graph.program.steps):
            for suffix, plan in zip(("plan", "standby.plan"), step.plans, strict=False):
                write_large(path := folder / f"{index}.{suffix}", blocks(plan), len(plan))
                watch_path(path)
        return graph


@dataclass(frozen=True, eq=False, repr=False)
class LoadEngine(Loader[TrtGraph]):
    """A plan that was built elsewhere, with its first optimisation profile. Run only files that you trust.

    Args:
        precision: The coarsest that it computes in, which a plan does not say. It sets the default tolerance.
    """

    path: Source[PathLike]
    _: KW_ONLY
    precision: str = "FP32"

    def __post_init__(self) -> None:
        check_path_source(self.path, "LoadEngine's source")
        self._set(precision=as_precision(self.precision))

    def _load(self) -> TrtGraph:
        from trtkit.graph.plain_plan import read_plan

        path = resolve_path(self.path, "LoadEngine's source")
        watch_path(path)
        return TrtGraph(*read_plan(path, self.precision))


@dataclass(frozen=True, eq=False, repr=False)
class LoadPlugins(Loader[T]):
    """Loads shared libraries of TensorRT plugins, then gives its source's value. They stay loaded, for builds too.

    Args:
        source: What needs them, such as a `CreateTrtGraph` or a `LoadTrtGraph`.
        libraries: The path of a `.so` file, or a list of them.
    """

    source: Source[T]
    libraries: Sequence[PathLike] | PathLike
    _paths: tuple[Path, ...] = field(init=False)

    def __post_init__(self) -> None:
        if is_lazy(self.source):
            check_lazy(self.source, "LoadPlugins")
        given = self.libraries if isinstance(self.libraries, list | tuple) else [self.libraries]
        self._set(_paths=tuple(as_path(path, "Each of LoadPlugins's libraries") for path in given))

    def _load(self) -> T:
        load_plugins(find_tensorrt(), [str(path.absolute()) for path in self._paths])
        return resolve(self.source)


def check_graph_source(source: object, what: str) -> None:
    advice = "Convert a model with CreateTrtGraph, or load a saved one with LoadTrtGraph"
    check_source(source, what, lambda value: isinstance(value, TrtGraph), "a TrtGraph", advice)


def resolve_graph(source: object, what: str) -> TrtGraph:
    graph = resolve(source)
    check_graph_source(graph, what)
    return graph
