"""Read the idioms of TensorFlow graphs. Each reader raises `NoMatchError` for anything else."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from trtkit.tf.runtime import tf


class NoMatchError(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise NoMatchError


def source(tensor: Any) -> Any:
    """What a tensor is a copy of."""
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor


def constant(tensor: Any) -> Any:
    """As a Python number or list, or `None` if it is not known."""
    value = tf.get_static_value(source(tensor))
    return None if value is None else np.asarray(value).tolist()


class Reader:
    """Remembers the ops that it has read."""

    def __init__(self) -> None:
        self.seen: dict[str, None] = {}

    def inputs(self, tensor: Any, *op_types: str) -> list[Any]:
        """The inputs of the op that makes `tensor`, which must be of one of these types."""
        require((op := source(tensor).op).type in op_types)
        self.seen[op.name] = None
        return list(map(source, op.inputs))

    def measured(self, length: Any) -> Any:
        """The tensor whose first size `length` is."""
        shape, *bounds = self.inputs(length, "StridedSlice")
        op = source(length).op
        require(list(map(constant, bounds)) == [[0], [1], [1]] and op.get_attr("shrink_axis_mask") == 1)
        require(not any(op.get_attr(f"{name}_mask") for name in ("end", "ellipsis", "new_axis")))
        return self.inputs(shape, "Shape")[0]

    def is_length_of(self, length: Any, tensor: Any) -> bool:
        with contextlib.suppress(NoMatchError):
            return self.measured(length) is tensor
        return bool(tensor.shape.rank) and constant(length) is not None and constant(length) == tensor.shape[0]

    def range_end(self, tensor: Any) -> Any:
        start, end, step = self.inputs(tensor, "Range")
        require((constant(start), constant(step)) == (0, 1))
        return end

    def gathered(self, tensor: Any) -> tuple[Any, Any]:
        """The table and the indices of a gather of rows."""
        table, indices, *axis = self.inputs(tensor, "Gather", "GatherV2")
        require(not axis or (constant(axis[0]) == 0 and not source(tensor).op.get_attr("batch_dims")))
        return table, indices

    def joined(self, tensor: Any) -> list[Any]:
        """The parts of a concatenation of rows. Any other tensor is its own only part."""
        if source(tensor).op.type != "ConcatV2":
            return [source(tensor)]
        *parts, axis = self.inputs(tensor, "ConcatV2")
        require(constant(axis) == 0 or (constant(axis) == -1 and tensor.shape.rank == 1))
        return parts

    def uniform_value(self, tensor: Any) -> float:
        """The number that all its elements hold."""
        op_type = source(tensor).op.type
        if op_type == "Const":
            require(len(numbers := np.unique(constant(tensor))) == 1)
            return numbers.item()
        inputs = self.inputs(tensor, "ZerosLike", "Fill", "Mul", "Add", "AddV2")
        if op_type in ("ZerosLike", "Fill"):
            return self.uniform_value(inputs[1]) if op_type == "Fill" else 0
        a, b = map(self.uniform_value, inputs)
        return a * b if op_type == "Mul" else a + b
