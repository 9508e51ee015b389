"""The facts of a saved graph and of a plain engine."""

from __future__ import annotations

import struct
from pathlib import Path

from trtkit.errors import FileError, MissingPackageError, NoGpuError
from trtkit.graph.archive import read_graph
from trtkit.graph.trt_graph import TrtGraph
from trtkit.inspecting.models import Facts, of_ends
from trtkit.loaders.graph import LoadEngine
from trtkit.recognition import ENGINE, wrong_file

# A plan's magic and format, its length, and the four numbers of the version that built it. NVIDIA does not document it.
_HEADER = struct.Struct("<16xQ4B")


def of_saved_graph(path: Path) -> Facts:
    graph = TrtGraph(*read_graph(path))  # LoadTrtGraph might rebuild its engines
    return {
        "bytes": path.stat().st_size,
        "gpu": graph.program.gpu,
        "on_new_shape": graph.options.on_new_shape,
        **of_ends(graph.inputs, graph.outputs),
        "report": graph.report,
    }


def of_engine(path: Path) -> Facts:
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise wrong_file(path, ENGINE, "it ends within its header")
    length, *version = _HEADER.unpack(header)
    facts = {"bytes": path.stat().st_size, "stated_bytes": length, "built_by_version": ".".join(map(str, version))}
    try:
        graph = LoadEngine(path)()
    except (NoGpuError, MissingPackageError, FileError) as error:
        short = " It is shorter than its header states, so it may be truncated." * (path.stat().st_size < length)
        return facts | {"note": f"Its inputs and outputs cannot be shown here. {error}{short}"}
    shapes = [{"name": name, "range": planned} for name, planned in graph.report.shapes.items()]
    return facts | of_ends(graph.inputs, graph.outputs) | {"planned_shapes": shapes}
