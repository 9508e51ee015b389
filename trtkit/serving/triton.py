"""The loader that writes a model for the Triton Inference Server."""

from __future__ import annotations

import logging
import re
from dataclasses import KW_ONLY, dataclass

from trtkit.errors import OptionError
from trtkit.files import PathLike, as_path
from trtkit.graph.trt_graph import TrtGraph
from trtkit.loaders.base import Loader, Source
from trtkit.loaders.graph import check_graph_source, resolve_graph
from trtkit.serving.config import CONFIG, config_text
from trtkit.serving.ends import open_ends, planned_ends
from trtkit.serving.fitness import check_batches, losses_in_a_plan, reasons_against_a_plan
from trtkit.serving.layout import plan_files, python_files
from trtkit.serving.repository import add_version
from trtkit.tensors import as_count, check_flags
from trtkit.watch import watch_path

# It names a folder, and Triton's Python back end hands it to a shell without quotes and may read it as ASCII.
_MODEL_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)
_log = logging.getLogger("trtkit")


@dataclass(frozen=True, eq=False, repr=False)
class ExportTriton(Loader[TrtGraph]):
    """Writes a `TrtGraph` into a Triton model repository as a version of the model `name`, and passes it on.

    No version is ever overwritten, and neither is a `config.pbtxt` that was edited.

    Args:
        version: By default the next, unless the latest has the same content.
        max_batch_size: Lets Triton join requests along the first axis, up to this many rows. It is your word that no
            row of a batch affects another. With 0, each request runs as it is, with any batch in it.
        backend: `"tensorrt"` or `"python"`. By default the first where a plain plan does all that a runner would.
        cpu: Serve with `CpuRunner`, to try a deployment without a GPU.
        keep_config: Leave an existing `config.pbtxt` as it is, even if this export would have written another.
    """

    graph: Source[TrtGraph]
    repository: PathLike
    name: str
    _: KW_ONLY
    version: int | None = None
    max_batch_size: int = 0
    backend: str | None = None
    cpu: bool = False
    keep_config: bool = False

    def __post_init__(self) -> None:
        check_graph_source(self.graph, "ExportTriton")
        as_path(self.repository, "ExportTriton's repository")
        if not (isinstance(self.name, str) and _MODEL_NAME.fullmatch(self.name)):
            raise OptionError(
                f"Triton cannot load a model named {self.name!r}. Use ASCII letters, digits and '_', and after the "
                "first character also '.', '+' and '-'."
            )
        self._set(max_batch_size=as_count(self.max_batch_size, "max_batch_size", least=0))
        if self.version is not None:
            self._set(version=as_count(self.version, "version", least=1))
        if self.backend not in (None, "tensorrt", "python"):
            raise OptionError(f"backend must be 'tensorrt', 'python' or None, not {self.backend!r}.")
        check_flags(cpu=self.cpu, keep_config=self.keep_config)
        if self.cpu and self.backend == "tensorrt":
            raise OptionError("Triton's TensorRT back end needs a GPU. Leave out cpu=True or backend='tensorrt'.")

    def _load(self) -> TrtGraph:
        graph = resolve_graph(self.graph, "ExportTriton")
        if self.max_batch_size:
            check_batches(graph, self.max_batch_size)
        if reason := self._reason_for_python(graph):
            backend, ends, files = "python", open_ends(graph), python_files(graph)
        else:
            backend, ends, files = "tensorrt", planned_ends(graph), plan_files(graph)
        config = config_text(self.name, ends, backend=backend, max_batch_size=self.max_batch_size, cpu=self.cpu)
        model = as_path(self.repository, "ExportTriton's repository") / self.name
        folder = add_version(model, files, config, version=self.version, keep_config=self.keep_config)
        _log.info("%s is for Triton's %s.", folder, f"Python back end: {reason}" if reason else "TensorRT back end")
        watch_path(folder)
        watch_path(model / CONFIG)
        return graph

    def _reason_for_python(self, graph: TrtGraph) -> str | None:
        if self.cpu or self.backend == "python":
            return "as asked"
        reason = next(reasons_against_a_plan(graph), None)
        if self.backend is None:
            return reason or next(losses_in_a_plan(graph), None)
        if reason:
            raise OptionError(f"Triton's TensorRT back end cannot serve this graph: {reason}. Leave backend out.")
        return None
