import numpy as np
import pytest
from hypothesis import given, settings

from tests.boxes import candidates, cases
from tests.tf.helpers import beside_tensorflow, tf, traced
from trtkit import ShapeRange

FORMS = {
    "plain": lambda b, s: tf.image.non_max_suppression(b, s, 20),
    "with a threshold": lambda b, s: tf.gather(b, tf.image.non_max_suppression(b, s, 20, 0.25, 0.375)),
    "with scores": lambda b, s: tf.image.non_max_suppression_with_scores(b, s, 20, 0.5, 0.3),
    "no limit": lambda b, s: tf.image.non_max_suppression(b, s, tf.shape(b)[0], 0.5, 0.9),
    "soft": lambda b, s: tf.image.non_max_suppression_with_scores(b, s, 20, 0.5, 0.3, soft_nms_sigma=0.5),
    "soft, no threshold": lambda b, s: tf.image.non_max_suppression_with_scores(b, s - 0.95, 30, soft_nms_sigma=0.2),
    "padded op": lambda b, s: tuple(
        tf.raw_ops.NonMaxSuppressionV4(
            boxes=b, scores=s, max_output_size=20, iou_threshold=0.5, score_threshold=0.3, pad_to_max_output_size=True
        )
    ),
    "padded soft op": lambda b, s: tuple(
        tf.raw_ops.NonMaxSuppressionV5(
            boxes=b,
            scores=s,
            max_output_size=20,
            iou_threshold=0.5,
            score_threshold=0.3,
            soft_nms_sigma=0.5,
            pad_to_max_output_size=True,
        )
    ),
    "padded": lambda b, s: tf.image.non_max_suppression_padded(
        b, s, 20, 0.4, 0.3, pad_to_max_output_size=True, tile_size=128
    ),
    "padded, cut": lambda b, s: tf.image.non_max_suppression_padded(b, s, 20, 0.4),
    "padded, batched": lambda b, s: tf.image.non_max_suppression_padded(
        tf.stack([b, b[::-1]]), tf.stack([s, s]), 20, 0.4, 0.3, True
    ),
    "after a mask": lambda b, s: tf.image.non_max_suppression(
        tf.boolean_mask(b, s > 0.3), tf.boolean_mask(s, s > 0.3), 20
    ),
}


@pytest.mark.parametrize(
    ("form", "rows"), [*((form, 700) for form in FORMS), ("plain", None), ("soft", None), ("padded", 5)]
)
def test_each_form_is_exact(form, rows):
    soft = "soft" in form
    shapes = (
        None if rows else {"boxes": ShapeRange((0, 4), (99, 4), (900, 4)), "scores": ShapeRange((0,), (99,), (900,))}
    )
    with beside_tensorflow(
        traced(FORMS[form], boxes=(rows, 4), scores=(rows,)), 1e-5 * soft, input_shapes=shapes
    ) as check:

        @settings(max_examples=25)
        @given(cases)
        def run(case):
            # Decay brings equal scores within rounding of each other, and the tiled form multiplies NaN by 0.
            if case[0] not in (
                ("lattice", "chain", "flat", "wild")
                if soft
                else ("wild",) * form.startswith("padded,") + ("wild",) * (form == "padded")
            ):
                boxes, scores = candidates(*case, rows or case[1] % 900)
                check(boxes=boxes[:, 0], scores=scores[:, 0])

        run()


@pytest.mark.parametrize(
    ("kinds", "per_class", "total", "options"),
    [(1, 10, 25, {}), (4, 3, 50, {"pad_per_class": True}), (4, 30, 20, {"clip_boxes": False, "score_threshold": 0.3})],
)
def test_combined(kinds, per_class, total, options):
    def combined(boxes, scores):
        return tuple(tf.image.combined_non_max_suppression(boxes, scores, per_class, total, **options))

    with beside_tensorflow(traced(combined, boxes=(2, 400, kinds, 4), scores=(2, 400, 4))) as check:

        @settings(max_examples=25)
        @given(cases)
        def run(case):
            boxes, scores = map(
                np.stack, zip(*(candidates(case[0], case[1] + i, 400, 4, kinds) for i in range(2)), strict=True)
            )
            # This op leaves the order of equal scores open.
            ranks = np.argsort(np.argsort(np.nan_to_num(scores), axis=None)).reshape(scores.shape)
            check(boxes=boxes, scores=(ranks / ranks.size * (0.2 if case[0] == "quiet" else 1)).astype(np.float32))

        run()


def test_float16_boxes():
    boxes, scores = candidates("lattice", 0, 50)
    with beside_tensorflow(
        traced(FORMS["plain"], b=tf.TensorSpec((50, 4), tf.float16), s=tf.TensorSpec((50,), tf.float16))
    ) as check:
        check(b=boxes[:, 0].astype(np.float16), s=scores[:, 0].astype(np.float16))
