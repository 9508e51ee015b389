"""The `Detections` validator: its options, and which outputs it reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import TypeVar

import numpy as np

from trtkit.compare.detections.boxes import in_unit_range
from trtkit.compare.detections.image import BOXES, CLASSES, COUNT, MASKS, RAW_BOXES, RAW_SCORES, SCORES, Judge, Problem
from trtkit.compare.detections.layout import RAW, Malformed, fits, image_pairs
from trtkit.compare.detections.margins import DEFAULTS, Margins
from trtkit.compare.detections.pictures import Judged
from trtkit.compare.findings import Finding
from trtkit.compare.kinds import precision_of
from trtkit.compare.pair import Pair
from trtkit.compare.tolerance import Tolerance
from trtkit.compare.validators import Measuring
from trtkit.cutoffs import Cutoffs
from trtkit.errors import OptionError, suggestion
from trtkit.tensors import Array, Arrays, as_count, check_flags, check_number, public_name

T = TypeVar("T")
_ROLES = {"boxes": BOXES, "scores": SCORES, "classes": CLASSES, "count": COUNT, "masks": MASKS}
_MOST_PROPOSALS = 1000
_UNKNOWN = Cutoffs(None, None, None, None, two_stage=False)


@dataclass(frozen=True)
class Detections(Measuring):
    """Matches each image's boxes as sets, and excuses a missing one only within tolerance of a cut-off.

    Attributes:
        boxes, scores, classes, count, masks: The outputs' names; by default the Object Detection API's.
        score_threshold, iou_threshold, max_detections, max_per_class, two_stage: The cut-offs of the last
            non-maximum suppression; by default those of the converted graph.
        box_tolerance: For a side of a box, as a share of its height or width.
        score_tolerance: For a score's logit. A probability may move by a quarter of this at most.
        mask_tolerance: For a mask's summed error, as a share of its sum.
        max_unmatched: How many detections of an image, on both sides together, may go unmatched with no excuse.
        box_order: `"yxyx"` or `"xyxy"`, for drawing only. By default only boxes in pixels are `"xyxy"`.
    """

    _: KW_ONLY
    boxes: str = BOXES
    scores: str = SCORES
    classes: str = CLASSES
    count: str = COUNT
    masks: str = MASKS
    score_threshold: float | None = None
    iou_threshold: float | None = None
    max_detections: int | None = None
    max_per_class: int | None = None
    two_stage: bool | None = None
    box_tolerance: float | None = None
    score_tolerance: float | None = None
    mask_tolerance: float | None = None
    max_unmatched: int = 0
    box_order: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options = vars(self)
        for option in _ROLES:
            if not (isinstance(options[option], str) and options[option]):
                raise OptionError(f"{option} must be the name of an output, not {options[option]!r}.")
            options[option] = public_name(options[option])
        for option, low, high in (("score_threshold", -math.inf, math.inf), ("iou_threshold", 0, 1)):
            if (value := options[option]) is not None and not (isinstance(value, Real) and low <= float(value) <= high):
                raise OptionError(f"{option} must be a number from {low} to {high}, not {value!r}.")
        for option in ("max_detections", "max_per_class"):
            if options[option] is not None:
                as_count(options[option], option, least=1)
        for option in ("box_tolerance", "score_tolerance", "mask_tolerance"):
            check_number(options[option], option)
        as_count(self.max_unmatched, "max_unmatched", least=0)
        if self.box_order not in (None, "yxyx", "xyxy"):
            raise OptionError(f"box_order must be 'yxyx' or 'xyxy', not {self.box_order!r}.")
        if self.two_stage is not None:
            check_flags(two_stage=self.two_stage)

    def _find(self, pair: Pair, precision: str) -> Finding | None:
        """Judge a one-stage detector's raw output, whose rows are anchors and keep their places."""
        return Tolerance()._find(pair, precision)

    def judge_sets(
        self, reference: Arrays, candidate: Arrays, precision: str, cutoffs: Cutoffs | None
    ) -> tuple[dict[str, list[str]], list[str], list[Judged]]:
        """What is wrong with each output that it matches as a set; the outputs left to `judge`; and the images."""
        names = self._names(reference, candidate)
        expected, actual = ({role: side[name] for role, name in names.items()} for side in (reference, candidate))
        cutoffs = self._cutoffs(cutoffs, expected, actual)
        judged = [role for role, name in names.items() if self.outputs is None or name in self.outputs]
        anchors = [role for role in judged if role in RAW and not cutoffs.two_stage]
        verdicts: dict[str, list[str]] = {names[role]: [] for role in judged if role not in anchors}
        images: list[Judged] = []
        if verdicts:
            with np.errstate(all="ignore"):  # NaN matches nothing, and needs no warning
                for role, message in self._problems(expected, actual, judged, precision, cutoffs, images):
                    # A detection with no match is wrong in every output, whichever of them are judged.
                    verdicts[names[role] if names.get(role) in verdicts else next(iter(verdicts))].append(message)
        return verdicts, [names[role] for role in anchors], images

    def _names(self, reference: Arrays, candidate: Arrays) -> dict[str, str]:
        """The outputs to read, by the API's name for each. Those of another layout are left to other validators."""
        names = {role: getattr(self, option) for option, role in _ROLES.items()}
        chosen = {role: name for role, name in names.items() if name != role}
        for name in chosen.values():
            if name not in reference and name not in candidate:
                raise OptionError(f"Detections names {name!r}, which is not an output. {suggestion(name, reference)}")
        if self.boxes not in reference or self.boxes not in candidate:
            return {}
        others = [n for n in reference if n.startswith("detection_") or n in (*RAW, *(self.outputs or ()))]
        names |= {name: name for name in others if name not in (*names, *names.values())}
        usable = {}
        for role, name in names.items():
            if name not in reference or name not in candidate or (role not in chosen and name in chosen.values()):
                continue
            if fits(role, reference[name], reference[self.boxes]):
                if role in (BOXES, SCORES, CLASSES, COUNT) or self.outputs is None or name in self.outputs:
                    usable[role] = name
            elif role in chosen:
                raise OptionError(
                    f"Detections cannot use {name!r}, of shape {reference[name].shape}. It takes boxes of [batch, n, 4]"
                    " or [n, 4], a score, class and mask for each box, and a count for each image."
                )
        return usable if BOXES in usable else {}

    def _cutoffs(self, known: Cutoffs | None, expected: Arrays, actual: Arrays) -> Cutoffs:
        if known is None:
            # The API clips proposals and keeps a few hundred. Anchors are thousands, and reach out of the image.
            raw = expected.get(RAW_BOXES)
            known = replace(
                _UNKNOWN, two_stage=raw is not None and raw.shape[-2] <= _MOST_PROPOSALS and in_unit_range(raw)
            )
            stated = self.score_threshold is not None or self.iou_threshold is not None
            if stated and COUNT in expected and expected[BOXES].shape == actual[BOXES].shape:
                known = replace(known, total=expected[BOXES].shape[-2])
        return Cutoffs(
            _either(self.score_threshold, known.score),
            _either(self.iou_threshold, known.overlap),
            _either(self.max_per_class, known.per_class),
            _either(self.max_detections, known.total),
            _either(self.two_stage, known.two_stage),
        )

    def _margins(self, precision: str, boxes: Array) -> Margins:
        default = DEFAULTS[precision]
        return Margins(
            _either(self.box_tolerance, default.box),
            _either(self.score_tolerance, default.score),
            _either(self.mask_tolerance, default.mask),
            default.proposals,
            extent=float(np.median(np.abs(boxes).max(axis=-1))) if len(boxes) else 1,
        )

    def _problems(
        self,
        expected: Arrays,
        actual: Arrays,
        judged: list[str],
        precision: str,
        cutoffs: Cutoffs,
        images: list[Judged],
    ) -> Iterator[Problem]:
        """Adds each image to `images`."""
        try:
            pairs = image_pairs(expected, actual)
        except Malformed as error:
            yield error.args
            return
        precision = precision_of(
            [side[r] for side in (expected, actual) for r in (BOXES, SCORES) if r in side], precision
        )
        advice = _advice(cutoffs, expected)
        if SCORES not in expected:  # every cut-off depends on them
            cutoffs = replace(_UNKNOWN, two_stage=cutoffs.two_stage)
        for index, (reference, candidate) in enumerate(pairs):
            compared = [role for role in reference.rows if role in judged or role == BOXES]
            margins = self._margins(precision, reference.found(BOXES))
            judge = Judge(reference, candidate, compared, cutoffs, margins, precision, self.max_unmatched, advice)
            problems = [(role, message) for role, message in judge.problems() if role != COUNT or COUNT in judged]
            images.append(Judged(reference, candidate, bool(problems)))
            for role, message in problems:
                yield role, f"in image {index}, {message}" if len(pairs) > 1 else message


def _advice(cutoffs: Cutoffs, outputs: Arrays) -> str:
    if SCORES not in outputs:
        return ". With no scores, no cut-off can excuse that"
    if cutoffs.score is None and cutoffs.overlap is None:
        return ". No cut-offs are known: to excuse boxes near them, use Detections(score_threshold=, iou_threshold=)"
    if cutoffs.two_stage and not all(role in outputs for role in RAW):
        return f". Its proposal may have changed: compare {RAW_BOXES} and {RAW_SCORES} too, or set max_unmatched="
    return ", and no cut-off explains that"


def _either(given: T | None, default: T) -> T:
    return default if given is None else given
