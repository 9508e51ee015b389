import numpy as np
import pytest
from hypothesis import given, settings

from tests.boxes import candidates, cases
from tests.models import reasons
from tests.tf.helpers import beside_tensorflow, tf, traced
from trtkit import CreateTrtGraph, OnnxFromTf

ROWS, CLASSES = 300, 3


def detect(boxes, scores, *, per_class=8, total=15, threshold=0.3, sigma=0.0, filler=-1.0, centre=False, leak=False):
    """The steps of the Object Detection API: NMS for each class, then sort, clip, prune, sort and cut."""
    columns, lists = tf.unstack(boxes, axis=1), []
    for label in range(CLASSES):
        own = columns[label % len(columns)]
        limit = tf.minimum(per_class, tf.raw_ops.Shape(input=own)[0])
        picks, values = tf.image.non_max_suppression_with_scores(own, scores[:, label], limit, 0.5, threshold, sigma)
        count = tf.shape(picks)[0]
        picks, values = (
            tf.concat([part, tf.fill([limit - count], tf.zeros([], part.dtype))], 0) for part in (picks, values)
        )
        values = tf.where(tf.range(limit) < count, values, filler * tf.fill([limit], 1.0))
        lists.append(
            [tf.gather(own, picks), values, tf.raw_ops.ZerosLike(x=values) + float(label), tf.gather(scores, picks)]
        )
    fields = [tf.concat(parts, 0) for parts in zip(*lists, strict=True)]

    def length():
        return tf.raw_ops.Shape(input=fields[0])[0]

    def pick(indices):
        fields[:] = [tf.gather(field, indices) for field in fields]

    def area():
        top, left, bottom, right = tf.split(fields[0], 4, axis=1)
        return tf.squeeze((bottom - top) * (right - left), [1])

    pick(tf.math.top_k(fields[1], length()).indices)
    fields[0] = tf.maximum(tf.minimum(fields[0], 1.0), 0.0)
    if centre:  # no longer each row by itself
        fields[0] -= tf.reduce_mean(fields[0], 0, keepdims=True) / 100
    pick(tf.cast(tf.reshape(tf.where(area() > 0), [-1]), tf.int32))
    survivors = fields[1]
    fields[1] = tf.where(tf.cast(area(), tf.bool), fields[1], -1.0 * tf.fill([length()], 1.0))
    real = tf.reduce_sum(tf.cast(fields[1] >= 0, tf.int32))
    pick(tf.math.top_k(fields[1], length()).indices)
    fields[0] *= 2.0
    pick(tf.range(most := tf.minimum(total, length())))
    pick(tf.range(count := tf.where(most > real, real, most)))
    return [*fields, count, *[survivors] * leak]


def detector(kinds=1, **options):
    return traced(lambda b, s: detect(b, s, **options), boxes=(None, kinds, 4), scores=(None, CLASSES))


@pytest.mark.parametrize(
    ("kinds", "options", "left"),
    [
        (1, {}, 0),
        (CLASSES, {"per_class": 40, "total": 20}, 0),
        (CLASSES, {"per_class": 3, "threshold": 0.0}, 0),
        (1, {"sigma": 0.5}, 0),
        # What cannot be proved stays as it is, and is as exact.
        (1, {"leak": True}, CLASSES),
        (1, {"filler": 0.5}, CLASSES),
        (1, {"threshold": -5.0}, CLASSES),
        (1, {"centre": True}, CLASSES),
    ],
)
def test_the_classes_are_merged_where_that_changes_nothing(kinds, options, left):
    source = detector(kinds, **options)
    assert [node.op_type for node in OnnxFromTf(source)().graph.node].count("NonMaxSuppression") == left
    shapes = {"boxes": (ROWS, kinds, 4), "scores": (ROWS, CLASSES)}
    with beside_tensorflow(source, 1e-5 * bool({"sigma", "centre"} & options.keys()), input_shapes=shapes) as check:

        @settings(max_examples=30)
        @given(cases)
        def run(case):
            if "sigma" not in options or case[0] in ("scattered", "degenerate", "quiet"):
                boxes, scores = candidates(*case, ROWS, CLASSES, kinds)
                check(boxes=boxes, scores=np.nan_to_num(scores, posinf=2, neginf=-2))

        run()


@pytest.mark.parametrize("term", ["NonMaxSuppressionV5", "TopKV2", "non_max_suppression_with_scores_1/*"])
def test_exclude_names_what_was_merged(term):
    shapes = {"boxes": (ROWS, 1, 4), "scores": (ROWS, CLASSES)}
    graph = CreateTrtGraph(detector(), input_shapes=shapes, exclude=term)()
    assert f"excluded by {term!r}" in reasons(graph).values()
    assert not any("merged" in node for segment in graph.report.segments for node in segment.nodes)
