"""Merge a detector's NMS for each class, and the sorting and pruning after it, into one `SelectBoxes`.

The Object Detection API concatenates the classes' lists and then picks rows of them, step by step:

    sort by score - drop boxes outside the window - sort again, empty boxes last - keep the best - drop the padding

Between the steps it works on each row by itself. Only the last step's results are replaced, by copies of that work on
the selected rows, so whatever else reads a longer list still gets it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from trtkit.nms.operands import Operands
from trtkit.tf.class_lists import SELECT_OPS, ClassLists
from trtkit.tf.editing import GraphEditor, select_boxes
from trtkit.tf.matching import NoMatchError, Reader, constant, require, source
from trtkit.tf.runtime import tf

_GATHERS = ("Gather", "GatherV2")
_ELEMENTWISE = {"Add", "AddV2", "Sub", "Mul", "RealDiv", "Minimum", "Maximum", "Cast", "Neg", "Abs", "Sqrt", "Exp"}
_ELEMENTWISE |= {"Greater", "GreaterEqual", "Less", "LessEqual", "LogicalAnd", "LogicalOr", "LogicalNot"}
_DEEPEST = 100  # ops between two steps


def merge_class_nms(editor: GraphEditor) -> None:
    for op in editor.graph.get_operations():
        if op.type == "Range":
            with contextlib.suppress(NoMatchError):
                _Chain(editor, op.outputs[0]).merge()


class _Chain:
    def __init__(self, editor: GraphEditor, last_step: Any) -> None:
        self._editor, self._read = editor, Reader()
        read = self._read
        self._count = read.range_end(last_step)
        most, real = self._smaller_of(self._count)
        self._ends = [op.outputs[0] for op in last_step.consumers() if op.type in _GATHERS]
        require(self._ends and all(read.gathered(end)[1] is last_step for end in self._ends))

        self._steps: list[Any] = []  # each step's indices, from the first on
        table = self._ends[0]
        while sum(step.op.type == "TopKV2" for step in self._steps) < 2:
            table, indices = read.gathered(self._last_gather(table))
            self._steps.insert(0, indices)
        require(len(self._steps) >= 4 and read.range_end(self._steps[-2]) is most)
        self._filters = [self._condition(step) for step in self._steps[1:-3]]
        self._pruned = len(self._filters)  # the step whose rows are sorted again

        scores, self._first_length = self._sorted(self._steps[0])
        self._lists = ClassLists(read, scores)
        self._marked, self._second_length = self._sorted(self._steps[-3])
        self._not_empty, self._scores, filler = read.inputs(self._marked, *SELECT_OPS)
        require(read.uniform_value(filler) == -1 and self._field(self._scores) is self._lists.scores)

        counted, zero = read.inputs(read.inputs(read.inputs(real, "Sum")[0], "Cast")[0], "GreaterEqual")
        require(counted is self._marked and constant(zero) == 0 and real.shape.rank == 0)
        total, self._third_length = read.inputs(most, "Minimum")
        self._total = constant(total)
        require(self._total is not None)

    def merge(self) -> None:
        editor, lists = self._editor, self._lists
        with editor.adding(self._ends[0].op, after=lists.ops[0].inputs[0]):
            boxes = lists.box_table()
            flat = tf.reshape(boxes, [-1, 4])

            def of_any_box(field: Any) -> Any:
                require(lists.is_boxes(field))
                return flat

            copy = self._copier(of_any_box)
            wanted = copy(self._not_empty, self._pruned)
            for step, condition in enumerate(self._filters):
                wanted = tf.logical_and(wanted, copy(condition, step))
            tables = (boxes, lists.score_table(), tf.reshape(wanted, [-1, boxes.shape[1] or tf.shape(boxes)[1]]))
            per_class, *thresholds = lists.limits
            given = Operands(*[*(tf.expand_dims(table, 0) for table in tables), per_class, self._total, *thresholds])
            *results, found = select_boxes(given)
            count = tf.cast(found[0], self._count.dtype)
            rows, classes, scores = (result[0, :count] for result in results)

            copy = self._copier(lambda field: lists.look_up(field, rows, classes, scores))
            self._check_length(self._first_length, -1, copy)
            self._check_length(self._second_length, self._pruned, copy)
            self._check_length(self._third_length, self._pruned + 1, copy)
            ends = [copy(end, len(self._steps) - 1) for end in self._ends]
        for old, new in zip([self._count, *self._ends], [count, *ends], strict=True):
            editor.replace(old, new)
        editor.stands_for[found.op.inputs[0].op.name] = list(
            dict.fromkeys([*(op.name for op in lists.ops), *self._read.seen])
        )

    def _smaller_of(self, count: Any) -> tuple[Any, Any]:
        larger, real, most = self._read.inputs(count, *SELECT_OPS)
        a, b = self._read.inputs(larger, "Greater")
        require(a is most and b is real)
        return most, real

    def _sorted(self, step: Any) -> tuple[Any, Any]:
        require(step.value_index == 1 and step.op.type == "TopKV2" and step.op.get_attr("sorted"))
        scores, length = self._read.inputs(step, "TopKV2")
        require(scores.shape.rank == 1)
        return scores, length

    def _condition(self, step: Any) -> Any:
        if step.op.type == "Cast":
            step = self._read.inputs(step, "Cast")[0]
        places, shape = self._read.inputs(step, "Reshape")
        (condition,) = self._read.inputs(places, "Where")
        require(constant(shape) == [-1] and condition.shape.rank == 1 and condition.dtype == tf.bool)
        return condition

    def _check_length(self, length: Any, step: int, copy: Callable[[Any, int], Any]) -> None:
        """That it is the length of the lists after that step, so that no row is lost before the best are kept."""
        if step >= 0 or not self._read.is_length_of(length, self._lists.scores):
            copy(self._read.measured(length), step)

    def _field(self, tensor: Any) -> Any:
        """The concatenation whose rows `tensor` holds unchanged, after the pruning."""
        for step in self._steps[self._pruned :: -1]:
            tensor, indices = self._read.gathered(tensor)
            require(indices is step)
        return tensor

    def _last_gather(self, tensor: Any) -> Any:
        for _ in range(_DEEPEST):
            if (op := source(tensor).op).type in _GATHERS:
                return source(tensor)
            tensor = op.inputs[1 if op.type in SELECT_OPS else _row_operands(op)[0]]
        raise NoMatchError

    def _copier(self, look_up: Callable[[Any], Any]) -> Callable[[Any, int], Any]:
        """Gives the work that makes a list, as it is after some step, done on what `look_up` gives for each field."""
        made: dict[tuple[str, int], Any] = {}

        def copy(tensor: Any, step: int, depth: int = 0) -> Any:
            tensor = source(tensor)
            require(depth < _DEEPEST)
            if tensor is self._marked:  # a selected box is not empty
                tensor = self._scores
            op = tensor.op
            if (op.name, step) not in made:
                if step < 0:
                    made[op.name, step] = [look_up(tensor)]
                elif op.type in _GATHERS:
                    table, indices = self._read.gathered(tensor)
                    require(indices is self._steps[step])
                    made[op.name, step] = [copy(table, step - 1, depth + 1)]
                else:
                    rows = _row_operands(op)
                    inputs = [copy(t, step, depth + 1) if i in rows else t for i, t in enumerate(op.inputs)]
                    made[op.name, step] = self._editor.repeat(op, inputs)
            return made[op.name, step][tensor.value_index]

        return copy


def _row_operands(op: Any) -> list[int]:
    """Which inputs of an op that works on each row by itself have rows. The others are the same for every row."""
    if op.type in _ELEMENTWISE:
        ranks = [tensor.shape.rank for tensor in op.inputs]
        require(None not in ranks and max(ranks) > 0)
        return [index for index, rank in enumerate(ranks) if rank == max(ranks)]
    require(op.type in ("Split", "ConcatV2", "Squeeze", "Pack", "Unpack"))
    indices = list(range(len(op.inputs)))
    if op.type in ("Split", "ConcatV2"):
        axes = [constant(op.inputs[indices.pop(0 if op.type == "Split" else -1)]) or 0]
    else:
        axes = op.get_attr("squeeze_dims") if op.type == "Squeeze" else [op.get_attr("axis")]
    require(axes and min(axes) > 0)
    return indices
