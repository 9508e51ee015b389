"""Rewrite a `GraphDef` by building new ops in an imported copy, where shapes are known."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from trtkit.nms.operands import Operands
from trtkit.onnx.origins import Origin
from trtkit.tf.array_shapes import import_with_array_shapes
from trtkit.tf.graph import tensor_name
from trtkit.tf.nodes import by_name, keep_only
from trtkit.tf.prune import ancestors
from trtkit.tf.runtime import tf

# TensorFlow has no such op, so a PyFunc with this token carries it through Grappler and tf2onnx. It is never run.
SELECT_BOXES = "trtkit.SelectBoxes"


class GraphEditor:
    """`stands_for` has, for each new node, the names of the nodes whose work it does, the chief one first."""

    def __init__(self, graph_def: Any) -> None:
        self._graph_def = graph_def
        self.graph = import_with_array_shapes(graph_def)
        self.stands_for: dict[str, list[str]] = {}
        self._replaced: dict[str, str] = {}
        self._repeats: dict[str, str] = {}
        self._new: list[Any] = []

    @contextlib.contextmanager
    def adding(self, serves: Any, after: Any) -> Iterator[None]:
        """Ops made here stand for the op `serves`. Their constants follow the tensor `after` into its TF1 loop."""
        first = self.graph.num_operations()
        with self.graph.as_default(), tf.compat.v1.name_scope(f"{serves.name}/merged"):
            yield
        for made in self.graph.get_operations()[first:]:
            self.stands_for[made.name] = [self._repeats.get(made.name, serves.name)]
            self._new.append(node := made.node_def)
            if not node.input:
                node.input.append(f"^{after.op.name}")

    def repeat(self, op: Any, inputs: Sequence[Any]) -> Sequence[Any]:
        """The same op on other inputs."""
        attributes = {name: value for name, value in op.node_def.attr.items() if not name.startswith("_")}
        made = self.graph._create_op_internal(op.type, inputs, name=op.type, attrs=attributes)
        self._repeats[made.name] = op.name
        return made.outputs

    def replace(self, old: Any, new: Any) -> None:
        self._replaced[old.name] = new.name

    def finish(self, outputs: Sequence[str]) -> None:
        """Apply the changes, and drop the nodes that `outputs` no longer need."""
        if not self._replaced:
            return
        self._graph_def.node.extend(self._new)
        for node in self._graph_def.node:
            node.input[:] = [self._replaced.get(tensor_name(tensor), tensor) for tensor in node.input]
        needed = ancestors(by_name(self._graph_def), outputs)
        keep_only(self._graph_def, needed)
        for names in self.stands_for.values():
            names[1:] = [name for name in names[1:] if name not in needed]

    def origins(self) -> dict[str, list[Origin]]:
        find = self.graph.get_operation_by_name
        return {new: [Origin(name, find(name).type) for name in names] for new, names in self.stands_for.items()}


def select_boxes(given: Operands) -> Sequence[Any]:
    """The results of `SelectBoxes`, as TensorFlow tensors."""
    types = (tf.float32, tf.float32, tf.bool, tf.int64, tf.int64, *[tf.float32] * 4)
    inputs = [tf.cast(operand, dtype) for operand, dtype in zip(given, types, strict=True)]
    results = tf.raw_ops.PyFunc(input=inputs, token=SELECT_BOXES, Tout=[tf.int64, tf.int64, tf.float32, tf.int64])
    # tf2onnx needs their shapes.
    batch = inputs[0].shape[0] or -1
    return [*(tf.reshape(table, [batch, given.total]) for table in results[:3]), tf.reshape(results[3], [batch])]
