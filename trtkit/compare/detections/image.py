"""Judge the detections of one image."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trtkit.compare.allowance import default_allowance
from trtkit.compare.detections.boxes import iou, pair, without
from trtkit.compare.detections.excuses import Side, unexcused
from trtkit.compare.detections.margins import Margins
from trtkit.compare.detections.raw import Raw, most_unpaired, pair_proposals, trace
from trtkit.cutoffs import Cutoffs
from trtkit.tensors import Array, Arrays

# Outputs go by the Object Detection API's names here, whatever the model calls them.
BOXES, SCORES, CLASSES, MASKS = "detection_boxes", "detection_scores", "detection_classes", "detection_masks"
COUNT, RAW_BOXES, RAW_SCORES = "num_detections", "raw_detection_boxes", "raw_detection_scores"
_CLASS_SCORES, _ANCHORS = "detection_multiclass_scores", "detection_anchor_indices"
_NOUNS = {BOXES: "box", SCORES: "score", CLASSES: "class", MASKS: "mask"}
_MOST_MEDIAN_USE = 0.3  # rounding takes a few detections near their limit; a fault moves most
_SLACK = (0.15, 0.5)  # the least and most of a score's tolerance that counts as near a cut-off
_FEWEST = 16  # matches from which to tell a typical error

Problem = tuple[str, str]  # an output, and what is wrong with it


@dataclass(frozen=True)
class Image:
    """One side's outputs for an image. Of `rows`, the first `count` are detections and the rest padding."""

    rows: Arrays
    count: int
    raw: Raw | None

    def found(self, name: str) -> Array:
        return self.rows[name][: self.count] if name in self.rows else np.zeros(self.count)

    def describe(self, index: int) -> str:
        facts = [f"{_NOUNS[n]} {_show(self.rows[n][index])}" for n in (CLASSES, SCORES, BOXES) if n in self.rows]
        return f"detection {index} ({', '.join(facts)})"


@dataclass(frozen=True)
class Judge:
    """`compared` are the outputs in which two detections must agree to match."""

    reference: Image
    candidate: Image
    compared: list[str]
    cutoffs: Cutoffs
    margins: Margins
    precision: str
    max_unmatched: int
    advice: str

    def problems(self) -> Iterator[Problem]:
        reference, candidate, proposals = self.reference, self.candidate, None
        if self.cutoffs.two_stage and reference.raw and candidate.raw:
            proposals = pair_proposals(reference.raw, candidate.raw, self.margins)
            yield from self._proposal_problems(reference.raw, proposals[0])
        i, j = np.nonzero(self.margins.box_use(reference.found(BOXES)[:, None], candidate.found(BOXES)) <= 1)
        use = np.max([self._use(name, i, j, proposals) for name in self.compared], axis=0)
        i, j = pair(i[use <= 1], j[use <= 1], use[use <= 1])
        if not len(i) == reference.count == candidate.count:
            yield from self._lone_problems(i, j, proposals)
        for name in (BOXES, SCORES) if len(i) >= _FEWEST else ():
            if name in self.compared and np.median(self._use(name, i, j)) > _MOST_MEDIAN_USE:
                yield name, f"most detections are further off than rounding in {self.precision} explains"
        yield from self._padding_problems()

    def _use(self, name: str, i: Array, j: Array, proposals: tuple[Array, Array] | None = None) -> Array:
        """For pairs of rows, the error as a share of what is allowed."""
        expected, actual = self.reference.rows[name][i], self.candidate.rows[name][j]
        if not expected.size:
            return np.zeros(len(i))
        if name == _ANCHORS and self.cutoffs.two_stage:  # they number the proposals, whose order varies
            if proposals is None:
                return np.zeros(len(i))
            wrong = ~((expected[:, None] == proposals[0]) & (actual[:, None] == proposals[1])).any(axis=1)
            use = np.where(wrong & np.isin(expected, proposals[0]), np.inf, 0)
        elif name == BOXES:
            use = self.margins.box_use(expected, actual)
        elif name in (SCORES, _CLASS_SCORES):
            use = self.margins.score_use(expected, actual)
        elif name == MASKS:
            use = self.margins.mask_use(
                expected.astype(np.float32), actual.astype(np.float32), self.reference.rows[BOXES][i]
            )
        elif name in (CLASSES, _ANCHORS) or expected.dtype.kind != "f":
            use = np.where(expected == actual, 0, np.inf)
        else:
            use = np.where(
                expected == actual, 0, np.abs(actual - expected) / default_allowance(expected, self.precision)
            )
        worst: Array = use.reshape(len(i), -1).max(axis=1)
        return worst

    def _proposal_problems(self, raw: Raw, paired: Array) -> Iterator[Problem]:
        lone = np.flatnonzero(without(len(raw.boxes), paired))
        if len(lone) and len(lone) > (allowed := most_unpaired(raw, lone, self.margins)):
            yield (
                RAW_BOXES,
                f"{len(lone)} of {len(raw.boxes)} proposals have no counterpart with their box and scores "
                f"(allowed: {allowed}); the first is the reference's row {lone[0]}, at {_show(raw.boxes[lone[0]])}",
            )

    def _lone_problems(self, i: Array, j: Array, proposals: tuple[Array, Array] | None) -> Iterator[Problem]:
        reference, candidate = self.reference, self.candidate
        # A score may have crossed a cut-off from about as far away as the matched ones moved.
        moved = self._use(SCORES, i, j) if SCORES in self.compared else np.zeros(0)
        slack = np.clip(3 * moved.max(), *_SLACK) if len(moved) >= _FEWEST else _SLACK[1]
        sides = self._side(reference, i, slack), self._side(candidate, j, slack)
        if reference.raw and candidate.raw and SCORES in reference.rows and CLASSES in reference.rows:
            sides = trace(sides, (reference.raw, candidate.raw), proposals, self.margins)
        lost, extra = (unexcused(a, b, self.cutoffs, self.margins) for a, b in (sides, sides[::-1]))
        if lost.sum() + extra.sum() <= self.max_unmatched:
            return
        for a, b in zip(*self._lookalikes(*sides), strict=True):
            if lost[a] or extra[b]:
                lost[a] = extra[b] = False
                yield self._difference(a, b, proposals)
        for a in np.flatnonzero(lost).tolist():
            yield BOXES, f"the reference's {reference.describe(a)} is missing from the candidate{self.advice}"
        for b in np.flatnonzero(extra).tolist():
            twins = np.flatnonzero(
                iou(sides[1].boxes[b], sides[1].boxes[j]) * (sides[1].classes[j] == sides[1].classes[b]) > 0.9
            )
            cause = f"duplicates its detection {j[twins[0]]}" if len(twins) else f"is not in the reference{self.advice}"
            yield BOXES, f"the candidate's {candidate.describe(b)} {cause}"
        if reference.count != candidate.count and (lost.any() or extra.any()):
            yield COUNT, f"the reference has {reference.count} detections and the candidate {candidate.count}"

    def _side(self, image: Image, matched: Array, slack: float) -> Side:
        scores = image.found(SCORES)
        least = scores - self.margins.score_allowance(scores) * slack
        return Side(image.found(BOXES), scores, image.found(CLASSES), without(image.count, matched), least)

    def _lookalikes(self, a: Side, b: Side) -> tuple[Array, Array]:
        """Lone detections that agree in two of box, class and score, so that a message can name the third."""
        i, j = np.nonzero(a.lone[:, None] & b.lone)
        overlap, same_class = iou(a.boxes[i], b.boxes[j]), a.classes[i] == b.classes[j]
        same_box = self.margins.box_use(a.boxes[i], b.boxes[j]) <= 1
        same_score = self.margins.score_use(a.scores[i], b.scores[j]) <= 1
        near = (overlap > 0.3) | (self.margins.size_use(a.boxes[i], b.boxes[j]) <= 1)
        alike = (same_box & (same_class | same_score)) | (same_class & same_score & near)
        return pair(i[alike], j[alike], (-overlap - same_class)[alike])

    def _difference(self, i: int, j: int, proposals: tuple[Array, Array] | None) -> Problem:
        uses = {name: self._use(name, np.array([i]), np.array([j]), proposals)[0] for name in self.compared}
        name = max(uses, key=lambda name: uses[name] > 1)  # the first that differs
        values = self.candidate.rows[name][j]
        what = (
            f"{_NOUNS.get(name, 'value')} {_show(values)}" if values.size <= 4 else f"another {_NOUNS.get(name, 'row')}"
        )
        excess = f", off by {uses[name]:.3g} times the tolerance" if np.isfinite(uses[name]) else ""
        advice = self.advice if name == BOXES else ""
        return (
            name,
            f"the reference's {self.reference.describe(i)} has {what} in the candidate's row {j}{excess}{advice}",
        )

    def _padding_problems(self) -> Iterator[Problem]:
        reference, candidate = self.reference, self.candidate
        rows = np.arange(candidate.count, len(candidate.rows[BOXES]))
        for name in self.compared:
            if reference.count < len(reference.rows[BOXES]):
                wrong = ~(self._use(name, np.maximum(rows, reference.count), rows) <= 1)
            else:  # there is no padding to hold it to
                padding = candidate.rows[name][rows]
                wrong = ~(padding.max(axis=tuple(range(1, padding.ndim)), initial=0) <= 0) & (name in (BOXES, SCORES))
            if wrong.any():
                yield (name, f"row {rows[wrong][0]} lies past the count of {candidate.count}, but is not padding")


def _show(values: Array) -> str:
    shown = ", ".join(f"{v:.5g}" if isinstance(v, float) else str(v) for v in np.ravel(values).tolist())
    return f"[{shown}]" if np.ndim(values) else shown
