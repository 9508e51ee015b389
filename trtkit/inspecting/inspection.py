"""What a file holds, as text and as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtkit import recognition
from trtkit.display import Table, printable
from trtkit.errors import OptionError
from trtkit.files import PathLike, as_path
from trtkit.graph.report import Report
from trtkit.inspecting import arrays, graphs, models
from trtkit.loaders.recognising import LOADERS, LoadModel
from trtkit.tensors import format_shape

_FORMAT = 1
_MOST_ROWS = 30
_DATA = "data"
_KINDS = {
    recognition.ONNX_MODEL: "onnx",
    recognition.FROZEN_GRAPH: "frozen_graph",
    recognition.SAVED_MODEL: "saved_model",
    recognition.KERAS_MODEL: "keras",
    recognition.CHECKPOINT: "checkpoint",
    recognition.TRT_GRAPH: "trt_graph",
    recognition.ENGINE: "engine",
    recognition.RUN_RESULTS: "results",
    _DATA: "data",
}


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect_file` found. Prints as tables.

    Attributes:
        kind: `"onnx"`, `"frozen_graph"`, `"saved_model"`, `"keras"`, `"checkpoint"`, `"trt_graph"`, `"engine"`,
            `"results"` or `"data"`.
        facts: By name: a number, a text, or a table as a list of dicts. A saved graph also has its `report`.
    """

    path: str
    kind: str
    facts: Mapping[str, Any]

    def to_json(self) -> str:
        document = {"format": _FORMAT, "path": self.path, "kind": self.kind, **self.facts}
        return json.dumps(document, allow_nan=False, default=lambda report: json.loads(report.to_json()))

    def __repr__(self) -> str:
        words = next(recognition.in_short(kind) for kind, name in _KINDS.items() if name == self.kind)
        lines, blocks = [f"{self.path} is {words}."], []
        for name, fact in self.facts.items():
            title = name.replace("_", " ")
            if isinstance(fact, Report):
                blocks.append(repr(fact))
            elif name == "nodes":  # on whole lines, to suit grep
                blocks += [printable(_node(**node)) for node in fact]
            elif isinstance(fact, list) and fact and isinstance(fact[0], dict):
                blocks.append(_table(title, fact))
            elif text := _cell(title, fact):
                lines.append(f"{title}: {text}")
        return "\n".join([*map(printable, lines), *blocks])


def inspect_file(path: PathLike, *, nodes: bool = False, **options: Any) -> Inspection:
    """Describe a model, a saved graph, a plain engine, saved results, or a file or folder of data. Nothing is built.

    Args:
        nodes: Whether to list every node of an ONNX or TensorFlow model.
        options: Those of `LoadModel`.
    """
    path, loader = as_path(path, "inspect_file's path"), LoadModel(path, **options)
    kind = (
        _DATA
        if arrays.is_data(path)
        else recognition.recognise(path, "a model, data or results", (*LOADERS, recognition.RUN_RESULTS))
    )
    readers = {
        _DATA: arrays.of_data,
        recognition.RUN_RESULTS: arrays.of_results,
        recognition.TRT_GRAPH: graphs.of_saved_graph,
        recognition.ENGINE: graphs.of_engine,
    }
    if kind not in readers:
        facts = models.of_model(loader(), nodes) | (
            models.of_signatures(path) if kind == recognition.SAVED_MODEL else {}
        )
    elif unsuited := [*options, *["nodes"] * nodes]:
        raise OptionError(
            f"{unsuited[0]}= does not apply to {str(path)!r}, which is {recognition.in_short(kind)}. Leave it out."
        )
    else:
        facts = readers[kind](path)
    return Inspection(str(path), _KINDS[kind], facts)


def _node(name: str, op: str, inputs: Sequence[str], outputs: Sequence[str] = ()) -> str:
    return f"{name or '(unnamed)'}: {op}({', '.join(inputs)})" + f" -> {', '.join(outputs)}" * bool(outputs)


def _table(title: str, rows: list[dict[str, Any]]) -> str:
    header = (title, *(key.replace("_", " ") for key in list(rows[0])[1:]))
    drawn = Table(header, [tuple(_cell(*item) for item in row.items()) for row in rows[:_MOST_ROWS]]).draw()
    return drawn + f"\nand {len(rows) - _MOST_ROWS} more" * (len(rows) > _MOST_ROWS)


def _cell(name: str, value: Any) -> str:
    if name == "shape":
        return "any rank" if value is None else format_shape(value)
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"  # so that an id shows whole
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
