"""`tf.image.non_max_suppression_padded`, which TensorFlow writes as three nested loops over tiles of boxes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from trtkit.nms.operands import NONE, Operands
from trtkit.tf.editing import GraphEditor, select_boxes
from trtkit.tf.matching import NoMatchError, constant, require
from trtkit.tf.runtime import tf

_IMPLEMENTS = b"non_max_suppression_padded_v2"
_MARK = "_trtkit_tiled_nms"
_LOOPS = ("While", "StatelessWhile")
_BOXES, _THRESHOLD, _COUNT = 2, 3, 4  # among the loop's variables
_EPSILON = 1e-8


def mark_tiled_nms(functions: Iterable[Any], graph_def: Any) -> None:
    """TensorFlow states what the function implements. Once it is inlined, only a mark on its loop can tell."""
    bodies = {
        node.attr["body"].func.name
        for function in functions
        if "_implements" in function.attr and function.attr["_implements"].s == _IMPLEMENTS
        for node in function.node_def
        if node.op in _LOOPS
    }
    for node in graph_def.node if bodies else ():
        if node.op in _LOOPS and node.attr["body"].func.name in bodies:
            node.attr[_MARK].b = True


def is_tiled_nms(node_def: Any) -> bool:
    return node_def.op in _LOOPS and _MARK in node_def.attr


def replace_tiled_nms(editor: GraphEditor) -> None:
    for loop in editor.graph.get_operations():
        if is_tiled_nms(loop.node_def):
            with contextlib.suppress(NoMatchError):
                _replace(editor, loop)


def _replace(editor: GraphEditor, loop: Any) -> None:
    """The loop takes sorted boxes and zeroes those that lose. Of the rest, only the first `total` are read."""
    boxes, threshold, total = loop.inputs[_BOXES], constant(loop.inputs[_THRESHOLD]), _limit(loop.outputs[_COUNT])
    require(threshold is not None and threshold > 0)
    with editor.adding(loop, after=boxes):
        places = tf.range(tf.shape(boxes, tf.int64)[1])
        scores = tf.where(tf.reduce_any(tf.not_equal(boxes, 0.0), 2), -tf.cast(places, tf.float32), NONE)
        # Here a flipped box overlaps nothing, and one with no positive coordinate is never returned.
        upright = tf.reduce_all(boxes[:, :, 2:] >= boxes[:, :, :2], 2, keepdims=True)
        given = Operands(
            boxes=tf.expand_dims(tf.where(upright, boxes, 0.0), 2),
            scores=tf.expand_dims(scores, 2),
            wanted=tf.reduce_any(boxes > 0, 2, keepdims=True),
            per_class=2**31 - 1,
            total=total,
            iou_threshold=np.nextafter(np.float32(threshold), np.float32(0)),  # to reach it is enough
            score_threshold=NONE,
            epsilon=_EPSILON,
        )
        rows, _, _, found = select_boxes(given)
        rows = tf.where(tf.range(tf.cast(total, tf.int64)) < tf.expand_dims(found, 1), rows, tf.constant(-1, tf.int64))
        kept = tf.reduce_any(tf.equal(tf.expand_dims(rows, 1), tf.expand_dims(places, 1)), 2, keepdims=True)
        editor.replace(loop.outputs[_BOXES], tf.where(kept, boxes, 0.0))
        editor.replace(loop.outputs[_COUNT], tf.cast(found, tf.int32))


def _limit(count: Any) -> Any:
    require(len(users := count.consumers()) == 1 and users[0].type in ("Identity", "Minimum"))
    return _limit(users[0].outputs[0]) if users[0].type == "Identity" else users[0].inputs[1]
