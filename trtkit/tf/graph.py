"""A frozen TensorFlow graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trtkit.tensors import TensorSpec


@dataclass(frozen=True, eq=False, repr=False)
class TfGraph:
    """A TensorFlow graph whose weights, tables and assets are constants, so that it needs no file.

    Attributes:
        graph_def: The `GraphDef`, holding only what the inputs and outputs need.
        inputs, outputs: A `TensorSpec` for each of the user's names.
        input_tensors, output_tensors: The tensor in `graph_def` for each of the user's names.
        layers: For a Keras model, the name and class of the layers around each node, by node name.
        initializers: The nodes to run once in a new session, before inference. Each fills a lookup table.
        files_read: The files that the loaded graph named, and whose content it now holds.
    """

    graph_def: Any
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    input_tensors: Mapping[str, str]
    output_tensors: Mapping[str, str]
    layers: Mapping[str, list[tuple[str, str]]] = field(default_factory=dict)
    initializers: tuple[str, ...] = ()
    files_read: tuple[str, ...] = ()

    def __repr__(self) -> str:
        inputs, outputs = ({name: str(spec) for name, spec in side.items()} for side in (self.inputs, self.outputs))
        return f"<TfGraph of {len(self.graph_def.node)} nodes: {inputs} -> {outputs}>"


def producer(tensor: str) -> str:
    """The name of the node behind an entry of `NodeDef.input`."""
    return tensor.removeprefix("^").partition(":")[0]


def tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"
