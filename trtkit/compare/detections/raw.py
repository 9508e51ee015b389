"""What the boxes and scores from before the last suppression show."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trtkit.compare.detections.boxes import iou, pair, sizes
from trtkit.compare.detections.excuses import Side
from trtkit.compare.detections.margins import DEFAULTS, Margins
from trtkit.tensors import Array

_NEAR_EDGE = 0.99  # the second stage moves a box a little


@dataclass(frozen=True)
class Raw:
    """One image's anchors or proposals: `boxes [n, 4]` and `scores [n, classes]`."""

    boxes: Array
    scores: Array


def pair_proposals(reference: Raw, candidate: Raw, margins: Margins) -> tuple[Array, Array]:
    box_use = margins.box_use(reference.boxes[:, None], candidate.boxes)
    i, j = np.nonzero(box_use <= 1)
    use = np.maximum(box_use[i, j], margins.score_use(reference.scores[i], candidate.scores[j]).max(axis=-1))
    return pair(i[use <= 1], j[use <= 1], use[use <= 1])


def most_unpaired(reference: Raw, lone: Array, margins: Margins) -> int:
    """A flat image gives copies of one proposal at many places, of which the first stage may keep any.

    At the bottom and right edges, rounding decides whether a crop's last row lies inside the image or is zero.
    """
    at_edge = reference.boxes[:, 2:].max(axis=-1) > _NEAR_EDGE
    jumped = min(np.count_nonzero(at_edge[lone]), np.count_nonzero(at_edge) // 3)
    boxes, exact = reference.boxes, DEFAULTS["FP32"]
    i, j = np.nonzero((exact.size_use(boxes[:, None], boxes) <= 1) & (exact.box_use(boxes[:, None], boxes) > 1))
    tied = (exact.score_use(reference.scores[i], reference.scores[j]) <= 1).all(axis=-1) & sizes(boxes[i]).all(axis=-1)
    return int(np.ceil(margins.proposals * len(boxes))) + len(np.unique(i[tied])) + int(jumped)


def trace(
    sides: tuple[Side, Side], raws: tuple[Raw, Raw], pairs: tuple[Array, Array] | None, margins: Margins
) -> tuple[Side, Side]:
    """Add what each detection's raw row became on the other side. `pairs` are the proposals', and `None` for anchors.

    The sides stay as they are unless the raw outputs account for the reference's detections.
    """
    # Exporters differ in whether raw scores are logits, and in whether they have a column for the background.
    for offset, activate in ((0, np.asarray), (0, _sigmoid), (-1, np.asarray), (-1, _sigmoid)):
        columns = [np.clip(side.classes.astype(int) + offset, 0, raws[0].scores.shape[1] - 1) for side in sides]
        origins = [_origins(*each, activate, pairs is None) for each in zip(sides, raws, columns, strict=True)]
        if (origins[0] >= 0).all() and (len(origins[0]) or (origins[1] >= 0).all()):
            break
    else:
        return sides
    traced, count = [], len(raws[0].boxes)
    for own, (side, column, origin) in enumerate(zip(sides, columns, origins, strict=True)):
        here, there, row_there = raws[own], raws[1 - own], origin
        if pairs is not None:
            counterpart = np.full(count, -1)
            counterpart[pairs[own]] = pairs[1 - own]
            row_there = counterpart[origin]
        scores_there = activate(there.scores[row_there, column].astype(float))
        known = (origin >= 0) & (row_there >= 0) & (margins.score_use(side.scores, scores_there) <= 1)
        # Not quite exact, since a proposal can be mistaken for a copy of it.
        slack = margins.score_allowance(side.scores) / (1000 if pairs is None else 20)
        traced.append(
            side._replace(
                least_score_there=np.where(known, scores_there - slack, np.inf),
                origin=np.where(known, row_there if own else origin, -1),
                orphan=(origin >= 0) & (row_there < 0),
                unclipped=(here.boxes[origin], there.boxes[origin]) if pairs is None else None,
            )
        )
    return traced[0], traced[1]


def _origins(side: Side, raw: Raw, columns: Array, activate: Callable[[Array], Array], anchors: bool) -> Array:
    """The row that each detection came from, or -1. A proposal has a box for each class, near its raw one."""
    origins = np.full(len(columns), -1)
    for column in np.unique(columns):
        scores = activate(raw.scores[:, column].astype(float))
        for index in np.flatnonzero(columns == column):
            gaps = np.abs(scores - side.scores[index])
            # A proposal's score is passed on as it is, which tells it from its near copies on a flat image.
            rows = np.flatnonzero(gaps <= (2e-6 * abs(side.scores[index]) if anchors or gaps.all() else 0))
            box, boxes = side.boxes[index], raw.boxes[rows]
            if anchors:
                fit = np.minimum(np.abs(boxes - box), np.abs(boxes.clip(0, 1) - box)).max(axis=-1) <= 1e-5
                rows, boxes = rows[fit], boxes[fit]
            if len(rows):
                origins[index] = rows[np.argmax(iou(boxes, box))]
    return origins


def _sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits))
