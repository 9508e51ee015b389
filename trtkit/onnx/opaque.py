"""`trtkit.TensorFlow`: a piece of a TensorFlow graph, carried through an ONNX model as one node."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import OWN_DOMAIN

OP_TYPE = "TensorFlow"
SOURCE_NODES = "trtkit.source_nodes"  # in a model's metadata: how many nodes the TensorFlow graph had


class Piece(NamedTuple):
    graph_def: bytes
    fed: Sequence[str]  # a placeholder for each of the node's inputs
    fetched: Sequence[str]  # a tensor for each of its outputs
    initializers: Sequence[str]
    shapes: Sequence[Sequence[int | None] | None]  # of the outputs, whatever the inputs' shapes
    reasons: Sequence[Sequence[str]]  # each source node's name and op, and why it is here

    def as_node(self, name: str, inputs: Sequence[ir.Value]) -> ir.Node:
        described = self._asdict()
        content = ir.tensor(np.frombuffer(described.pop("graph_def"), np.uint8))
        attributes: dict[str, Any] = {"graph_def": content, "description": json.dumps(described)}
        return ir.node(OP_TYPE, inputs, attributes, domain=OWN_DOMAIN, num_outputs=len(self.fetched), name=name)

    @classmethod
    def of(cls, node: ir.Node) -> Piece:
        content, described = node.attributes["graph_def"].as_tensor(), node.attributes["description"].as_string()
        return cls(content.tobytes(), **json.loads(described))


def is_tensorflow(node: ir.Node) -> bool:
    return node.op_type == OP_TYPE and node.domain == OWN_DOMAIN
