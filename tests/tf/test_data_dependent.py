import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import assert_same, infer, noise
from tests.tf.helpers import beside_tensorflow, tf, traced
from trtkit import Comparator, CpuRunner, CreateTrtGraph, LoadFrozenGraph, OnnxFromTf, OnnxRunner, ShapeRange, TfRunner


def pad_or_clip(rows, size):
    count = tf.shape(rows)[0]
    return tf.cond(count < size, lambda: tf.pad(rows, [[0, size - count], [0, 0]]), lambda: rows[:size])


CASES = {
    "where": lambda x: tf.where(x > 0),
    "where, gather": lambda x: tf.gather(x, tf.where(x[:, 0] > 0)[:, 0]) * 2,
    "where, gather_nd": lambda x: tf.gather_nd(x, tf.where(x > 0)),
    "mask": lambda x: tf.boolean_mask(x, x[:, 1] > 0),
    "mask of elements": lambda x: tf.nn.softmax(x[x > 0]),
    "mask of columns": lambda x: tf.reduce_sum(tf.boolean_mask(x, x[0] > 0, axis=1), 1),
    "mask, sort": lambda x: tf.sort(x[x > 0])[:4],
    "mask, pad": lambda x: tf.pad(picked := x[x[:, 0] > 0][:3], [[0, 3 - tf.shape(picked)[0]], [0, 0]]),
    "mask with infinity": lambda x: tf.where(x > 0, x, -np.inf),
    "first few": lambda x: x[: tf.math.count_nonzero(x[:, 0] > 0, dtype=tf.int32), 1],
    "map": lambda x: tf.map_fn(lambda row: tf.tanh(row) * tf.reduce_max(row), x),
    "map with a mask": lambda x: tf.map_fn(lambda row: tf.reduce_sum(row[row > 0]), x),
    "map of two": lambda x: tf.map_fn(
        lambda pair: (pair[0] + pair[1], tf.argmax(pair[0])),
        (x, -2 * x[::-1]),
        fn_output_signature=(tf.float32, tf.int64),
    ),
    "any and all": lambda x: x[tf.reduce_any(x > 0, 1) & ~tf.reduce_all(x > 0, 1)],
    "pad or clip": lambda x: pad_or_clip(x[x[:, 0] > 0], 3),
    "cond": lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x + 1, lambda: tf.abs(x)),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_one_engine_and_gives_the_real_length(case):
    with beside_tensorflow(traced(CASES[case], x=(7, 3)), 1e-5) as check:

        @settings(max_examples=20)
        @given(st.integers(0, 999), st.sampled_from([0, 0, 9, -9]))
        def run(seed, shift):
            check(x=noise(7, 3, seed=seed) + np.float32(shift))

        run()


def test_top_k_above_tensorrts_limit():
    with beside_tensorflow(traced(lambda x: tuple(tf.math.top_k(x, 6000)), x=(9000,))) as check:
        for seed in range(3):
            check(x=(noise(9000, seed=seed) * 10**seed).round() + np.float32(0))


@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((2, 9, 7, 3), (4, 5), {}),
        ((1, None, None, 2), (3, 3), {"extrapolation_value": -2.5}),
        ((2, 9, 5, 1), (5, 3), {"method": "nearest"}),
        ((3, 1, 6, 1), (1, 2), {}),
    ],
)
def test_crop_and_resize(shape, size, options):
    def crop(images, boxes):
        boxes = tf.boolean_mask(boxes, boxes[:, 0] < 0.9)
        return tf.image.crop_and_resize(images, boxes, tf.range(tf.shape(boxes)[0]) % shape[0], size, **options)

    source = traced(crop, images=shape, boxes=(6, 4))
    with beside_tensorflow(source, 1e-4) as check:

        @given(st.integers(0, 9999), st.booleans(), st.sampled_from([0, 0, 0, 2]))
        def run(seed, on_lattice, shift):
            boxes = np.random.default_rng(seed).uniform(-0.2, 1.2, (6, 4)) + shift
            images = noise(*(size or 16 + seed % 5 for size in shape), seed=seed)
            check(images=images, boxes=((boxes * 4).round() / 4 if on_lattice else boxes).astype(np.float32))

        run()


def test_a_uint8_image_is_cropped_in_float():
    source = traced(
        lambda x: tf.image.crop_and_resize(x, [[0.1, 0.2, 0.8, 0.7]], [0], (3, 3)),
        x=tf.TensorSpec((1, 8, 8, 3), tf.uint8),
    )
    with beside_tensorflow(source, 1e-3) as check:
        check(x=np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8))


def test_a_large_top_k_of_open_length():
    source = traced(lambda x: tuple(tf.math.top_k(x, tf.minimum(6000, tf.shape(x)[0]))), x=(None,))
    with beside_tensorflow(source, input_shapes={"x": ShapeRange((1,), (500,), (9000,))}) as check:
        for size in (1, 4000, 9000):
            check(x=noise(size))


def test_scatter_nd_sums():
    source = traced(lambda x: tf.scatter_nd(tf.cast(x > 0, tf.int32)[:, None], x, [3]), x=(9,))
    Comparator().run([TfRunner(source), OnnxRunner(OnnxFromTf(source))]).raise_if_failed()


@pytest.mark.parametrize(
    "function",
    [
        lambda b: tf.map_fn(lambda row: row * 2, b),
        lambda b: tf.image.non_max_suppression_padded(b, b[..., 0], 5, 0.5, 0.0, True)[0],
    ],
    ids=["map", "padded nms"],
)
def test_a_tf1_graph_with_tf2_loops(function):
    with tf.Graph().as_default() as graph:
        tf.identity(function(tf.compat.v1.placeholder(tf.float32, (2, 20, 4), "b")), "y")
    with beside_tensorflow(LoadFrozenGraph(graph.as_graph_def(), outputs="y")) as check:
        check(b=np.abs(noise(2, 20, 4)).cumsum(2))


def test_fp16_leaves_pixel_boxes_alone_around_nms():
    def detect(x, anchors, scores):
        boxes = anchors + x @ noise(8, 4)
        kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 20))
        return kept * 1.7, kept[:, 2] * kept[:, 3], tf.gather(scores, [0]) / 3

    source = traced(detect, x=(50, 8), anchors=(50, 4), scores=(50,))
    feed = {"x": np.zeros((50, 8), np.float32), "anchors": np.abs(noise(50, 4)).cumsum(1) * 900, "scores": noise(50)}
    assert_same(
        infer(TfRunner(source), **feed), infer(CpuRunner(CreateTrtGraph(source, precision="FP16")), **feed), 1e-6
    )
