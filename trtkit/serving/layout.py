"""The files of one version of a Triton model, as docs/formats.md lists them."""

from __future__ import annotations

import functools
import shutil
from pathlib import Path

from trtkit.files import write_large
from trtkit.graph.archive import write_graph
from trtkit.graph.trt_graph import TrtGraph
from trtkit.mapped import blocks
from trtkit.serving.repository import Writer, text_writer
from trtkit.trt.plugins import loaded_plugins

GRAPH = "model.trtkit"
_PLUGINS = "plugins"
_MODEL_PY = '''"""Triton's entry point. It serves model.trtkit, which lies beside it."""

from trtkit.serving.python_backend import TritonPythonModel  # noqa: F401
'''


def plan_files(graph: TrtGraph) -> dict[str, Writer]:
    (plan,) = graph.program.steps[0].plans
    return {"model.plan": lambda path: write_large(path, blocks(plan), len(plan))}


def python_files(graph: TrtGraph) -> dict[str, Writer]:
    plugins = {
        f"{_PLUGINS}/{index}/{Path(library).name}": functools.partial(shutil.copyfile, library)
        for index, library in enumerate(loaded_plugins())
    }
    return {
        GRAPH: functools.partial(write_graph, graph.saved),
        "model.py": text_writer(_MODEL_PY),
        # A file, so that Python cannot make the folder. A polling server would see that and load the model again.
        "__pycache__": text_writer(""),
        **plugins,
    }


def plugins_in(version: Path) -> list[Path]:
    """In the order of loading."""
    return sorted(version.glob(f"{_PLUGINS}/*/*"), key=lambda library: int(library.parent.name))
