"""Whether rounding explains a detection that only one side has.

Each must be one that its own side may keep and the other side may drop. Every such detection on both sides is
put to this test, so one that is dropped in favour of another passes only if that other one does.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trtkit.compare.detections.boxes import iou, iou_before_clipping
from trtkit.compare.detections.margins import Margins
from trtkit.cutoffs import Cutoffs
from trtkit.tensors import Array

_MOST_RIVALS = 2


class Side(NamedTuple):
    """One side's detections in an image. "There" is the other side.

    Attributes:
        lone: Which have no match.
        least_score_there: The lowest that each can have scored there.
        origin: Its row in the reference's raw outputs, or -1.
        orphan: Whether its proposal has no counterpart there.
        unclipped: Its box as the suppression saw it, here and there.
    """

    boxes: Array
    scores: Array
    classes: Array
    lone: Array
    least_score_there: Array
    origin: Array | None = None
    orphan: Array | None = None
    unclipped: tuple[Array, Array] | None = None


def unexcused(here: Side, there: Side, cutoffs: Cutoffs, margins: Margins) -> Array:
    """A mask of the detections of `here` that are missing `there` for no good reason."""
    lone = np.flatnonzero(here.lone)
    dropped = _may_drop(here, lone, there, cutoffs, margins) & ~_is_there(here, lone, there, margins)
    if here.orphan is not None:
        dropped |= here.orphan[lone]
    wrong = here.lone.copy()
    wrong[lone] = ~(dropped & _may_keep(here, lone, cutoffs, margins))
    return wrong


def _may_keep(here: Side, lone: Array, cutoffs: Cutoffs, margins: Margins) -> Array:
    boxes, scores, others = here.boxes[lone, None], here.scores[lone], _others_of_class(here, lone)
    keep: Array = np.count_nonzero(others & (margins.box_use(boxes, here.boxes) <= 1), axis=1) == 0
    if cutoffs.score is not None:
        keep &= scores > cutoffs.score - abs(cutoffs.score) / 1000
    if cutoffs.total is not None:
        keep &= len(here.boxes) <= cutoffs.total
    if cutoffs.per_class is not None:
        keep &= others.sum(axis=1) < cutoffs.per_class
    if cutoffs.overlap is not None:
        if here.unclipped is None:
            least = iou_before_clipping(boxes, here.boxes)[0]
        else:
            least = iou(here.unclipped[0][lone, None], here.unclipped[0])
        keep &= ~(others & (least > cutoffs.overlap + margins.box)).any(axis=1)
    return keep


def _may_drop(here: Side, lone: Array, there: Side, cutoffs: Cutoffs, margins: Margins) -> Array:
    score, kin = here.least_score_there[lone], here.classes[lone, None] == there.classes
    better = there.scores >= score[:, None]
    drop = np.zeros(len(lone), bool)
    if cutoffs.score is not None:
        drop |= score <= cutoffs.score
    if cutoffs.total is not None:
        drop |= better.sum(axis=1) >= cutoffs.total
    if cutoffs.per_class is not None:
        drop |= (better & kin).sum(axis=1) >= cutoffs.per_class
    if cutoffs.overlap is not None:
        if here.unclipped is None or there.unclipped is None:
            most = iou_before_clipping(here.boxes[lone, None], there.boxes)[1] + margins.box / 2
        else:
            most = iou(here.unclipped[1][lone, None], there.unclipped[0]) + 1e-4
        drop |= (better & kin & (most > cutoffs.overlap)).any(axis=1)
    return drop


def _is_there(here: Side, lone: Array, there: Side, margins: Margins) -> Array:
    """Whether the other side has this very detection, though altered. No cut-off explains that."""
    boxes, kin = here.boxes[lone, None], here.classes[lone, None] == there.classes
    if here.origin is not None:
        same = kin & (here.origin[lone, None] == there.origin)
    else:
        moved = (margins.side_use(boxes, there.boxes) > 1).sum(axis=-1)
        alike = there.lone & (margins.score_use(here.scores[lone, None], there.scores) <= 1)
        # A damaged box looks like a rival that won a tie. But rivals are few, and differ in both place and size,
        # except on a flat image, which shows itself by copies of the box.
        flat = _copies(here, lone, margins).any(axis=1, keepdims=True)
        rival = kin & alike & ~flat & (iou(boxes, there.boxes) > 0.4)
        damaged = (
            (moved == 1) | (margins.size_use(boxes, there.boxes) <= 1) | (margins.centre_use(boxes, there.boxes) <= 1)
        )
        same = ((moved == 0) & (kin | alike)) | (rival & (damaged | (rival.any(axis=1).sum() > _MOST_RIVALS)))
    found: Array = same.any(axis=1)
    return found


def _copies(side: Side, lone: Array, margins: Margins) -> Array:
    """Which other detections have the class, score and size of each lone one."""
    size_use = margins.size_use(side.boxes[lone, None], side.boxes)
    score_use = margins.score_use(side.scores[lone, None], side.scores)
    copies: Array = _others_of_class(side, lone) & (size_use <= 1) & (score_use <= 1)
    return copies


def _others_of_class(side: Side, lone: Array) -> Array:
    others: Array = (side.classes[lone, None] == side.classes) & (lone[:, None] != np.arange(len(side.classes)))
    return others
