"""A reduced model, and the folder that lets someone else see it fail."""

from __future__ import annotations

import contextlib
import platform
import textwrap
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import trtkit
from trtkit.compare.comparator import Comparator
from trtkit.display import counted, printable
from trtkit.files import PathLike, as_path, atomic_write, write_text
from trtkit.precision.names import QUANTISED
from trtkit.tensors import Arrays, ShapeRange

if TYPE_CHECKING:
    import onnx

_PACKAGES = ("tensorrt", "tensorrt_rtx", "onnx", "onnxruntime", "numpy", "tensorflow", "tf2onnx")
_OPENING = """\
from pathlib import Path

import numpy
from trtkit import *

here = Path(__file__).parent
model = LoadOnnx(here / "model.onnx")()
"""
_OWN_CHECK = """\
feed = dict(numpy.load(here / "inputs.npz"))
raise SystemExit("The reduction used a check of its own. Call it here: fails(model, feed)")
"""


@dataclass(frozen=True, eq=False, repr=False)
class Reduction:
    """The smallest part of a model that still fails.

    Attributes:
        model, feed: The ONNX model that still fails, and the inputs on which it does.
        nodes: Its nodes in the source model's terms, each with its op.
        failure: How it fails.
        trials: How many models were checked.
        original_nodes: How many ONNX nodes there were at first.
        script: The code that reproduces it, unless the check was the caller's own.
    """

    model: onnx.ModelProto
    feed: Arrays
    nodes: tuple[str, ...]
    failure: str
    trials: int
    original_nodes: int
    script: str | None

    def __repr__(self) -> str:
        sizes = f"{counted(self.original_nodes, 'node')} to {len(self.model.graph.node)}"
        inputs = (f"Input {name}: {array.dtype} {list(array.shape)}" for name, array in self.feed.items())
        lines = [f"Reduced from {sizes} in {counted(self.trials, 'trial')}.", f"Failure: {self.failure}", *inputs]
        return "\n".join(map(printable, [*lines, *(f"Node {node}" for node in self.nodes)]))

    def save(self, folder: PathLike) -> None:
        """Write `model.onnx`, `inputs.npz`, `reproduce.py` and `README.md`."""
        from trtkit.onnx.io import write_onnx

        folder = as_path(folder, "folder")
        write_onnx(self.model, folder / "model.onnx")
        _write_arrays(self.feed, folder / "inputs.npz")
        write_text(folder / "reproduce.py", _OPENING + (self.script or _OWN_CHECK))
        write_text(folder / "README.md", self._readme())

    def _readme(self) -> str:
        """What comes from the model lies in indented blocks, which Markdown leaves as text."""
        sections = {
            "# A model that fails": repr(self),
            "## To reproduce\n\n`inputs.npz` holds the inputs of `model.onnx`, by name.": "python reproduce.py",
            "## Versions": "\n".join(_versions()),
        }
        return "\n".join(f"{title}\n\n{textwrap.indent(body, '    ')}\n" for title, body in sections.items())


def script_for(options: Mapping[str, Any], comparator: Comparator, runner: object) -> str:
    def is_public(kind: Any) -> bool:
        return getattr(trtkit, getattr(kind, "__name__", ""), None) is kind and kind is not trtkit.Check

    shapes = {
        name: s.opt if isinstance(s, ShapeRange) and s.min == s.max else s
        for name, s in options["input_shapes"].items()
    }
    arguments = "".join(f", {name}={value!r}" for name, value in {**options, "input_shapes": shapes}.items())
    validators = [validator for validator in comparator.validators if is_public(type(validator))]
    lines = ['data = here / "inputs.npz"']
    if len(validators) < len(comparator.validators) or not is_public(runner):
        lines.append("# The reduction used a validator or a runner of its own. Put it in below.")
    name = runner.__name__ if is_public(runner) else "TrtRunner"  # type: ignore[attr-defined]
    lines += [
        f"graph = CreateTrtGraph(model{arguments}{', data=data' * (options['precision'] in QUANTISED)})()",
        f"Comparator({validators or None!r}).run([OnnxRunner(model), {name}(graph)], data).raise_if_failed()",
    ]
    return "\n".join(lines) + "\n"


def _write_arrays(arrays: Arrays, path: Path) -> None:
    """`numpy.savez` would take a name such as `file` for an option, and pickle text."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            plain = np.array(array.tolist()).reshape(array.shape) if array.dtype == object else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, plain, allow_pickle=False)


def _versions() -> list[str]:
    lines = [f"trtkit {trtkit.__version__}", f"Python {platform.python_version()} on {platform.platform()}"]
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            lines.append(f"{package} {metadata.version(package)}")
    if not trtkit.has_gpu():
        return [*lines, "no GPU"]
    from trtkit.trt.cuda import first_gpu

    return [*lines, first_gpu().name]
