import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.compare.detector import CUTOFFS, FINAL, NOISE, detect, final, heads, listed, rounded
from trtkit import Activation, Comparator, Cutoffs, Detections, NoNaN, OptionError, Runner, Tolerance, Validator

BOXES, SCORES, CLASSES, COUNT = FINAL
seeds, precisions = st.integers(0, 10**6), st.sampled_from(list(NOISE))
A, B, C = (0.1, 0.1, 0.4, 0.4), (0.5, 0.5, 0.9, 0.8), (0.1, 0.6, 0.3, 0.9)
TWO_STAGE = Cutoffs(0.3, 0.6, 12, 30, two_stage=True)


def failures(reference, candidate, validators=None, precision="FP16", cutoffs=CUTOFFS):
    result = Comparator(validators).compare(reference, candidate, precision=precision, cutoffs=cutoffs)
    return "\n".join(f"{f.output}: {f.validator}: {f.message}" for f in result.failures)


def both(seed, precision="FP16", cutoffs=CUTOFFS):
    return detect(*heads(seed), cutoffs), detect(*rounded(*heads(seed), precision, seed), cutoffs)


def shift(outputs):
    outputs[BOXES][0, 0, ::2] += 0.1 * (outputs[BOXES][0, 0, 2] - outputs[BOXES][0, 0, 0])


def grow(outputs):
    box = outputs[BOXES][0, 0]
    box += 0.05 * np.tile(box[2:] - box[:2], 2) * [-1, -1, 1, 1]


def relabel(outputs):
    outputs[CLASSES][0, 0] += 1


def rescore(outputs):
    outputs[SCORES][0, 0] -= 0.1


def remask(outputs):
    outputs["detection_masks"][0, 0] = outputs["detection_masks"][0, 0].T.copy()


def lose(outputs):
    for name in [name for name in outputs if name.startswith("detection_")]:
        outputs[name] = np.concatenate([outputs[name][:, 1:], 0 * outputs[name][:, :1]], axis=1)
    outputs[COUNT] -= 1


def duplicate(outputs):
    for name in [name for name in outputs if name.startswith("detection_")]:
        outputs[name] = np.concatenate([outputs[name][:, :1], outputs[name][:, :-1]], axis=1)
    outputs[COUNT] = np.minimum(outputs[COUNT] + 1, outputs[BOXES].shape[1])


def invent(outputs):
    duplicate(outputs)
    outputs[BOXES][0, 0] = 0.01, 0.02, 0.03, 0.98


def miscount(outputs):
    outputs[COUNT] -= 1


@given(seeds, precisions, st.sampled_from([CUTOFFS, Cutoffs(0.0, 0.5, 4, 30, False), Cutoffs(0.8, 0.7, 30, 30, False)]))
def test_rounding_passes(seed, precision, cutoffs):
    assert not failures(*both(seed, precision, cutoffs), precision=precision, cutoffs=cutoffs)


def test_rounding_passes_without_raw_outputs_but_not_without_cutoffs():
    reference, candidate = zip(*(map(final, both(seed)) for seed in range(40)), strict=True)
    assert not failures(reference, candidate)
    assert not failures(
        reference, candidate, Detections(score_threshold=0.3, iou_threshold=0.6, max_per_class=12), cutoffs=None
    )
    assert "Detections(score_threshold=, iou_threshold=)" in failures(reference, candidate, cutoffs=None)


@pytest.mark.parametrize("precision", NOISE)
@pytest.mark.parametrize("keep", [dict, final])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (shift, "detection_boxes: Detections: the reference's detection 0 (class"),
        (grow, "has box"),
        (relabel, "has class"),
        (rescore, "has score"),
        (remask, "has another mask"),
        (lose, "is missing from the candidate"),
        (duplicate, "duplicates its detection"),
        (invent, "is not in the reference"),
        (miscount, "lies past the count"),
    ],
)
def test_a_fault_fails_and_is_named(fault, words, keep, precision):
    for seed in range(3):
        reference, candidate = map(keep, both(seed, precision, Cutoffs(0.8, 0.6, 30, 30, False)))
        fault(candidate)
        assert words in failures(reference, candidate, precision=precision, cutoffs=Cutoffs(0.8, 0.6, 30, 30, False))


@given(seeds, precisions, st.sampled_from([shift, grow, relabel, rescore, remask, lose, duplicate, invent, miscount]))
def test_raw_outputs_leave_a_fault_no_excuse(seed, precision, fault):
    reference, candidate = both(seed, precision)
    fault(candidate)
    assert failures(reference, candidate, precision=precision)


@pytest.mark.parametrize(
    "wrong", [(0.25, 0.6, 12, 30), (0.35, 0.6, 12, 30), (0.3, 0.5, 12, 30), (0.3, 0.7, 12, 30), (0.3, 0.6, 2, 30)]
)
def test_other_cutoffs_fail(wrong):
    raws = [(boxes, logits - 1.5) for boxes, logits in map(heads, range(8))]
    reference, candidate = ([detect(*raw, cutoffs) for raw in raws] for cutoffs in (CUTOFFS, Cutoffs(*wrong, False)))
    assert failures(reference, candidate)
    assert failures(map(final, reference), map(final, candidate))


def beside(box, overlap):
    """A box inside this one, with that IoU."""
    return (box[0], box[1], box[2], box[1] + (box[3] - box[1]) * overlap)


RIVAL = (0.12, 0.13, 0.44, 0.41)


@pytest.mark.parametrize(
    ("one", "other", "excused"),
    [
        ([(A, 0.9, 1), (B, 0.305, 1)], [(A, 0.9, 1)], True),
        ([(A, 0.9, 1), (B, 0.35, 1)], [(A, 0.9, 1)], False),
        ([(A, 0.9, 1), (B, 0.29, 1)], [(A, 0.9, 1)], False),
        ([(B, 0.305, 1)], [], True),
        ([(B, 0.305, 1)], [(B, 0.305, 2)], False),
        # The last place of a full list, and of a full class.
        ([(A, 0.9, 1), (B, 0.8, 2), (C, 0.5, 3)], [(A, 0.9, 1), (B, 0.8, 2), (A, 0.505, 2)], True),
        ([(A, 0.9, 1), (B, 0.8, 2), (C, 0.6, 3)], [(A, 0.9, 1), (B, 0.8, 2), (A, 0.5, 2)], False),
        ([(A, 0.9, 1), (B, 0.8, 2), (C, 0.5, 3)], [(A, 0.9, 1), (B, 0.8, 2)], False),
        ([(A, 0.9, 1), (B, 0.5, 1)], [(A, 0.9, 1), (C, 0.505, 1)], True),
        ([(A, 0.9, 2), (B, 0.5, 1)], [(A, 0.9, 2), (C, 0.505, 1)], False),
        # An overlap near the threshold, and the room that it leaves.
        ([(A, 0.9, 1), (beside(A, 0.597), 0.7, 1)], [(A, 0.9, 1)], True),
        ([(A, 0.9, 1), (beside(A, 0.597), 0.7, 1), (B, 0.6, 2)], [(A, 0.9, 1), (B, 0.6, 2), (C, 0.4, 2)], True),
        ([(A, 0.9, 1), (beside(A, 0.55), 0.7, 1)], [(A, 0.9, 1)], False),
        ([(A, 0.9, 1), (beside(A, 0.65), 0.7, 1)], [(A, 0.9, 1)], False),
        ([(A, 0.9, 1), (beside(A, 0.597), 0.7, 2)], [(A, 0.9, 1)], False),
        ([(A, 0.7, 1), (beside(A, 0.597), 0.9, 1)], [(A, 0.7, 1)], False),
        # Clipping hides an overlap.
        ([((0, 0.1, 0.3, 0.4), 0.9, 1), ((0, 0.1, 0.165, 0.4), 0.7, 1)], [((0, 0.1, 0.3, 0.4), 0.9, 1)], True),
        # A tie, and a box that only one of the two suppresses.
        ([(A, 0.8, 1)], [(RIVAL, 0.803, 1)], True),
        ([(A, 0.8, 1)], [(RIVAL, 0.7, 1)], False),
        ([(A, 0.8, 1), ((0.15, 0.16, 0.47, 0.44), 0.5, 1)], [(RIVAL, 0.803, 1)], True),
        ([(A, 0.8, 1)], [(np.add(A, 0.02), 0.8, 1)], False),
        ([(A, 0.8, 1)], [(beside(A, 0.8), 0.8, 1)], False),
    ],
)
def test_only_what_lies_near_a_cutoff_is_excused(one, other, excused):
    for sides in (listed(one), listed(other)), (listed(other), listed(one)):
        assert (not failures(*sides, cutoffs=Cutoffs(0.3, 0.6, 2, 3, False))) == excused
        assert failures(*sides, cutoffs=None)


def test_the_tolerance_follows_the_precision_and_the_options():
    reference, candidate = listed([(A, 0.9, 1), (B, 0.305, 1)]), listed([(np.add(A, 0.002), 0.905, 1)])
    assert not failures(reference, candidate, precision="TF32")
    assert failures(reference, candidate, precision="FP32")
    assert not failures(reference, candidate, Detections(box_tolerance=0.02, score_tolerance=0.2), precision="FP32")
    assert failures(reference, candidate, Detections(score_threshold=0.1))
    assert not failures(reference, candidate, Detections(score_threshold=0.1, max_unmatched=1))


def test_errors_that_all_detections_share_fail():
    reference, candidate = map(final, both(0, "FP32"))
    assert "most detections" in failures(reference, candidate | {SCORES: candidate[SCORES] ** 1.1})
    assert failures(reference, candidate | {BOXES: candidate[BOXES] * 1.05})


def test_a_flat_image_ties_everything():
    start = np.arange(40)[:, None] * [0, 0.02, 0, 0.02]
    boxes, logits = np.add(start, [0.2, 0.05, 0.4, 0.15]), np.zeros((40, 2)) - [3, 0]
    for seed in range(10):
        reference, candidate = detect(boxes, logits), detect(*rounded(boxes, logits, "FP16", seed))
        assert not failures(reference, candidate)
        assert not failures(final(reference), final(candidate))


def test_images_are_matched_one_by_one_and_padding_counts():
    first, second = listed([(A, 0.9, 1)]), listed([(B, 0.8, 2), (C, 0.7, 1)])
    batch, swapped = ({n: np.concatenate([a[n], b[n]]) for n in FINAL} for a, b in ((first, second), (second, first)))
    assert not failures(batch, batch)
    assert "in image 0" in failures(batch, swapped)
    assert "row 1 lies past the count" in failures(first, first | {CLASSES: np.float32([[1, 5, 0]])})
    assert "counts 4 detections in 3 rows" in failures(first, first | {COUNT: np.float32([4])})
    assert "is not in the reference" in failures(
        first, first | {COUNT: np.float32([2])}, cutoffs=Cutoffs(0, 0.6, 3, 3, False)
    )
    assert "shape" in failures(first, listed([(A, 0.9, 1)], rows=2))
    assert "shape" in failures(first, batch)
    assert "shape" in failures(first, first | {BOXES: np.float32(0)})
    assert "dtype" in failures(first, first | {CLASSES: first[CLASSES].astype(int)})


@pytest.mark.parametrize("names", [[BOXES], [BOXES, SCORES], [BOXES, CLASSES, COUNT], FINAL])
def test_any_subset_with_boxes_is_matched_as_a_set(names):
    rows = [(A, 0.9, 1), (B, 0.8, 2)]
    reference, swapped, short = ({n: listed(r)[n] for n in names} for r in (rows, rows[::-1], rows[:1]))
    assert not failures(reference, swapped)
    assert failures(reference, short)


@pytest.mark.parametrize("name", ["detection_multiclass_scores", "detection_anchor_indices", "detection_keypoints"])
def test_other_outputs_follow_their_detection(name):
    reference, candidate = both(0)
    candidate[name][0, :2] = candidate[name][0, 1::-1] + 1
    assert failures(reference, candidate).startswith(f"{name}: Detections")


def test_lists_of_any_length_in_pixels():
    def result(*rows):
        boxes, scores, labels = (np.array([row[k] for row in rows]) for k in range(3))
        return {"boxes": boxes.reshape(-1, 4) * 800.0, "scores": scores.astype("f"), "labels": labels.astype(int)}

    validators = [
        NoNaN(),
        Tolerance(),
        Detections(boxes="boxes:0", scores="scores", classes="labels", score_threshold=0.05),
    ]
    assert not failures(result(), result(), validators, cutoffs=None)
    assert not failures(result(), result((A, 0.051, 1)), validators, cutoffs=None)
    assert not failures(result((B, 0.9, 2), (A, 0.051, 1)), result((np.add(B, 1e-3), 0.9, 2)), validators, cutoffs=None)
    assert "is missing" in failures(result((A, 0.5, 1)), result(), validators, cutoffs=None)
    assert "has class 2" in failures(result((A, 0.5, 1)), result((A, 0.5, 2)), validators, cutoffs=None)
    assert "NoNaN" in failures(result(), result(((np.nan, 0, 1, 1), 0.051, 1)), validators, cutoffs=None)
    assert "not finite" in failures(result(), result(((np.nan, 0, 1, 1), 0.051, 1)), validators[2], cutoffs=None)


def test_other_names_and_what_nobody_judges():
    names = dict(zip(["boxes", "scores", "classes", "count"], ["b", "s", "c", "valid"], strict=True))
    reference, candidate = ({n: side[api] for n, api in zip(names.values(), FINAL, strict=True)} for side in both(0))
    assert not failures(reference, candidate, Detections(**names))
    assert "no validator judges it" in failures(reference | {"x": 1}, candidate | {"x": 1}, Detections(**names))
    for wrong in ({"scores": "ss"}, {"boxes": "s"}, {"count": "c"}):
        with pytest.raises(OptionError):
            failures(reference, candidate, Detections(**names | wrong))


def test_outputs_limits_it_and_other_validators_still_apply():
    class Never(Validator):
        def judge(self, reference, candidate, precision):
            return "never"

    reference, candidate = listed([(A, 0.9, 1), (B, 0.8, 2)]), listed([(B, 0.6, 2), (A, 0.9, 1)])
    limited = Detections(outputs=[BOXES, CLASSES, COUNT])
    assert failures(reference, candidate, limited).startswith("detection_scores: Outputs: no validator")
    assert not failures(reference, candidate, [limited, NoNaN()])
    assert "Tolerance" in failures(reference, candidate, [limited, NoNaN(), Tolerance(outputs=BOXES)])
    assert failures(reference, reference, [Detections(), Never()]).count("never") == 4


def test_anchors_compare_by_position():
    reference, candidate = both(0)
    assert not failures(reference, candidate, Detections())
    candidate["raw_detection_boxes"] = candidate["raw_detection_boxes"][:, ::-1]
    assert "raw_detection_boxes: Detections" in failures(reference, candidate, Detections())
    assert "raw_detection_boxes: Tolerance" in failures(reference, candidate)


def proposals(seed, changed):
    """The candidate has its proposals in another order, and others in place of the best few."""
    boxes, logits = heads(seed)
    others = boxes.clip(0, 1), logits.copy()
    best = np.argsort(-logits[:, 1:].max(axis=1))[:changed]
    others[0][best], others[1][best] = heads(seed + 1)[0][best].clip(0, 1), -5
    order = np.random.default_rng(seed).permutation(len(boxes))
    return detect(boxes.clip(0, 1), logits), detect(*rounded(others[0][order], others[1][order], "FP32", seed))


@given(seeds)
def test_a_detection_goes_with_its_proposal(seed):
    reference, candidate = proposals(seed, changed=2)
    assert not failures(reference, candidate, cutoffs=TWO_STAGE)
    assert "compare raw_detection_boxes" in failures(final(reference), final(candidate), cutoffs=TWO_STAGE)
    relabel(candidate)
    assert failures(reference, candidate, cutoffs=TWO_STAGE)


def test_proposals_are_told_by_their_layout_and_few_may_change():
    assert not failures(*proposals(0, changed=0), cutoffs=None)
    assert "Tolerance" in failures(*proposals(0, changed=0), [Tolerance(), Detections(two_stage=False)], cutoffs=None)
    assert "30 of 120 proposals have no counterpart" in failures(*proposals(0, changed=30), cutoffs=TWO_STAGE)


def test_cutoffs_come_from_the_runner():
    class Fixed(Runner):
        def __init__(self, rows, cutoffs=None):
            super().__init__()
            self.activation = Activation({}, {}, lambda _: listed(rows), "FP16", check=dict, cutoffs=cutoffs)

        def _activate(self, cleanup):
            return self.activation

    assert Comparator().run([Fixed([(A, 0.305, 1)]), Fixed([], CUTOFFS)], [{}])
    assert not Comparator().run([Fixed([(A, 0.305, 1)]), Fixed([])], [{}])


@pytest.mark.parametrize(
    "options",
    [
        {"boxes": None},
        {"iou_threshold": 2},
        {"score_threshold": np.nan},
        {"max_detections": 0},
        {"box_tolerance": -1},
        {"two_stage": 1},
        {"max_unmatched": 0.1},
    ],
)
def test_bad_options_raise_at_once(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        Detections(**options)
