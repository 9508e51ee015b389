"""Read one NMS for each class, each padded to its limit with scores of -1, as a detector concatenates them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from trtkit.tf.matching import NoMatchError, Reader, constant, require, source
from trtkit.tf.runtime import tf

NMS_OPS = ("NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5")
SELECT_OPS = ("Select", "SelectV2")


class Limits(NamedTuple):
    per_class: int
    iou_threshold: float
    score_threshold: float
    sigma: float = 0.0


class _Class(NamedTuple):
    nms: Any
    boxes: Any
    scores: Any
    limit: Any
    padded_scores: Any


class ClassLists:
    def __init__(self, read: Reader, scores: Any) -> None:
        """`scores` is the concatenation of the classes' scores."""
        self._read, self.scores = read, source(scores)
        self._classes = [self._read_class(part) for part in read.joined(scores)]
        self.ops = [found.nms for found in self._classes]
        limits = set(map(self._limits, self._classes))
        require(len(limits) == 1)
        self.limits = limits.pop()
        # Only then do the scores of real boxes sort before the padding, and count as not negative.
        require(self.limits.score_threshold >= 0)

    def box_table(self) -> Any:
        """[rows, 1 or classes, 4]"""
        return _stacked([found.boxes for found in self._classes])

    def score_table(self) -> Any:
        """[rows, classes]"""
        columns = [found.scores for found in self._classes]
        with contextlib.suppress(NoMatchError):
            tables = [self._table_of(column, index) for index, column in enumerate(columns)]
            if all(table is tables[0] for table in tables) and tables[0].shape[1] == len(columns):
                return tables[0]
        return tf.stack(columns, axis=1)

    def is_boxes(self, field: Any) -> bool:
        with contextlib.suppress(NoMatchError):
            return all(table is found.boxes for table, found in zip(self._tables(field), self._classes, strict=True))
        return False

    def look_up(self, field: Any, rows: Any, classes: Any, scores: Any) -> Any:
        """What a list that is concatenated like the scores holds for these boxes."""
        if source(field) is self.scores:
            return scores
        with contextlib.suppress(NoMatchError):
            return tf.gather(tf.constant(self._labels(field), field.dtype), classes)
        tables = self._tables(field)
        if all(table is tables[0] for table in tables):
            return tf.gather(tables[0], rows)
        return tf.gather_nd(_stacked(tables), tf.stack([rows, classes], axis=1))

    def _read_class(self, part: Any) -> _Class:
        read = self._read
        real, scores, filler = read.inputs(part, *SELECT_OPS)
        slots, count = read.inputs(real, "Less")
        indices = read.measured(count)
        boxes, given, limit, *_ = read.inputs(indices, *NMS_OPS)
        nms = indices.op
        require(indices.value_index == 0 and given.dtype == tf.float32)
        require(nms.type == NMS_OPS[0] or not nms.get_attr("pad_to_max_output_size"))
        require(read.range_end(slots) is limit and read.uniform_value(filler) == -1)
        found = _Class(nms, boxes, given, limit, part)
        if scores.op.type == "ConcatV2":
            require(nms.type == NMS_OPS[2] and self._is_padded(scores, nms.outputs[1], found))
        else:
            table, padded = read.gathered(scores)
            require(table is given and self._is_padded(padded, indices, found) and not self._limits(found).sigma)
        return found

    def _is_padded(self, padded: Any, result: Any, found: _Class) -> bool:
        """Whether `padded` is an output of the NMS, made as long as its limit."""
        read = self._read
        require(len(parts := read.joined(padded)) == 2)
        limit, count = read.inputs(read.inputs(read.inputs(parts[1], "Fill")[0], "Reshape", "Pack")[0], "Sub")
        return parts[0] is result and limit is found.limit and read.measured(count).op is found.nms

    def _limits(self, found: _Class) -> Limits:
        limit = found.limit
        if constant(limit) is None:  # no more than there are boxes, which changes nothing
            limit, length = self._read.inputs(limit, "Minimum")
            require(any(self._read.is_length_of(length, tensor) for tensor in (found.boxes, found.scores)))
        numbers = list(map(constant, [limit, *found.nms.inputs[3:]]))
        require(None not in numbers)
        return Limits(*numbers)

    def _table_of(self, column: Any, index: int) -> Any:
        part, flat = self._read.inputs(column, "Reshape")
        table, start, size = self._read.inputs(part, "Slice")
        require(constant(flat) == [-1] and constant(start) == [0, index])
        if constant(size) not in ([-1, 1], [table.shape[0], 1]):
            length, one = self._read.inputs(size, "Pack")
            require(self._read.is_length_of(length, table) and constant(one) == 1)
        return table

    def _parts(self, field: Any) -> list[tuple[Any, _Class]]:
        require(len(parts := self._read.joined(field)) == len(self._classes))
        return list(zip(parts, self._classes, strict=True))

    def _tables(self, field: Any) -> list[Any]:
        tables = []
        for part, found in self._parts(field):
            table, padded = self._read.gathered(part)
            require(self._is_padded(padded, found.nms.outputs[0], found))
            tables.append(table)
        return tables

    def _labels(self, field: Any) -> list[float]:
        labels = []
        for part, found in self._parts(field):
            zeros, label = self._read.inputs(part, "Add", "AddV2")
            require(self._read.inputs(zeros, "ZerosLike")[0] is found.padded_scores and label.shape.rank == 0)
            labels.append(self._read.uniform_value(label))
        return labels


def _stacked(tables: Sequence[Any]) -> Any:
    """With a new second axis, of length 1 if they are all one tensor."""
    first = tables[0]
    if all(table is first for table in tables):
        return tf.expand_dims(first, 1)
    unstacked = first.op.type == "Unpack" and first.op.get_attr("axis") == 1
    if unstacked and [table.name for table in tables] == [table.name for table in first.op.outputs]:
        return first.op.inputs[0]
    return tf.stack(tables, axis=1)
