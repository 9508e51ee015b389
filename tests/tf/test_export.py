import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.models import noise
from trtkit import (
    Comparator,
    ConversionError,
    CpuRunner,
    CreateTrtGraph,
    LoadKeras,
    LoadTfFunction,
    OnnxFromTf,
    TfRunner,
    Tolerance,
)

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")
layers = keras.layers


def assert_converts_whole(graph, feed=None, validators=None, **options):
    converted = CreateTrtGraph(graph, **options)()
    assert converted.report.fallbacks == ()
    Comparator(validators).run([TfRunner(graph), CpuRunner(converted)], feed).raise_if_failed()


def traced(function, **feed):
    return LoadTfFunction(tf.function(function), [tf.TensorSpec(x.shape, x.dtype, name) for name, x in feed.items()])


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_division_rounds_down_for_every_sign(dtype):
    a, b = (grid.astype(dtype) for grid in np.meshgrid(np.arange(-9, 10), [-4, -1, 2, 3]))
    graph = traced(lambda a, b: (a // b, a % b), a=a, b=b)
    converted = CreateTrtGraph(graph, minimum_segment_size=1)()
    assert [entry.op for entry in converted.report.fallbacks] == ["FloorMod"] * (dtype == "float32")
    assert Comparator().run([TfRunner(graph), CpuRunner(converted)], {"a": a, "b": b})


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_one_hot_selects_nothing_out_of_range(dtype):
    ids = np.arange(-6, 6, dtype=dtype).reshape(2, 6)
    assert_converts_whole(traced(lambda ids: tf.one_hot(ids, 4), ids=ids), {"ids": ids})


@settings(max_examples=20)
@given(
    *[st.tuples(st.integers(1, 50), st.integers(1, 50))] * 2,
    st.sampled_from(["half_pixel_centers", "align_corners", "legacy"]),
)
@example((23, 2), (7, 41), "half_pixel_centers")
@example((3, 4), (9, 8), "half_pixel_centers")
def test_resize_gives_the_same_size_and_pixels(old, new, mode):
    def resize(x):
        options = {} if mode == "legacy" else {mode: True}
        return [
            op(images=x, size=new, **options) for op in (tf.raw_ops.ResizeNearestNeighbor, tf.raw_ops.ResizeBilinear)
        ]

    x = noise(1, *old, 2)
    assert_converts_whole(traced(resize, x=x), {"x": x}, [Tolerance(atol=1e-4)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: [layers.Dense(8, "gelu")],
        lambda: [layers.Conv2D(4, 3, groups=2)],
        lambda: [layers.Conv2D(4, 3, use_bias=False), layers.Rescaling(1, offset=3), layers.ReLU(6)],
        lambda: [layers.Conv2D(4, 3, dtype="mixed_float16"), layers.GlobalAveragePooling2D(dtype="mixed_float16")],
        lambda: [layers.Rescaling(900), layers.LayerNormalization()],
        lambda: [layers.Rescaling(900), layers.GroupNormalization(2)],
    ],
)
def test_everyday_layers_are_one_fp16_engine(make, caplog):
    keras.utils.set_random_seed(0)
    assert_converts_whole(LoadKeras(keras.Sequential([keras.Input((6, 6, 4)), *make()])), precision="FP16")
    assert "tf2onnx failed" not in caplog.text


def test_a_failing_optimiser_is_skipped_and_logged(monkeypatch, caplog):
    from tf2onnx.optimizer import TransposeOptimizer

    monkeypatch.setattr(TransposeOptimizer, "_optimize", lambda self, graph: 1 / 0)
    assert_converts_whole(LoadKeras(keras.Sequential([keras.Input((6, 6, 4)), layers.Conv2D(4, 3)])))
    assert "tf2onnx failed" in caplog.text


def test_helper_nodes_go_by_their_source_node():
    report = CreateTrtGraph(traced(lambda x: tf.where(tf.tanh(x * 2 + 1) > 0), x=noise(2, 3)), lower=False)().report
    assert [fallback.op for fallback in report.fallbacks] == ["Where"]


def test_a_node_that_lost_its_name_is_still_reported_as_itself():
    stack = [layers.Conv2D(4, 3), layers.Resizing(8, 8, "nearest"), layers.Conv2D(4, 3)]
    model = keras.Sequential([keras.Input((6, 6, 3)), *stack])
    report = CreateTrtGraph(model, lower=False, minimum_segment_size=1)().report
    assert [fallback.op for fallback in report.fallbacks] == ["ResizeNearestNeighbor"]


def test_an_op_that_onnx_lacks_is_named():
    with pytest.raises(ConversionError, match=r"no counterpart.*Lgamma"):
        OnnxFromTf(traced(lambda x: tf.math.lgamma(x), x=noise(3)))()


def test_a_node_that_crashes_tensorrts_parser_is_found_and_left_out():
    def crops(image, boxes):
        features = tf.tanh(tf.sigmoid(image) * 2 + 1)
        return tf.image.crop_and_resize(features, boxes, tf.zeros(2, tf.int32), (3, 3))

    feed = {"image": noise(1, 8, 8, 2), "boxes": np.array([[0.1, 0.1, 0.6, 0.7], [0.2, 0.3, 0.9, 0.8]], "f")}
    graph = traced(crops, **feed)
    converted = CreateTrtGraph(graph, lower=False)()
    if converted.report.tensorrt.startswith("tensorrt_rtx 1.6"):
        assert [(f.op, f.reason) for f in converted.report.fallbacks] == [
            ("CropAndResize", "it crashes TensorRT with SIGSEGV (Segmentation fault)")
        ]
    Comparator().run([TfRunner(graph), CpuRunner(converted)], feed).raise_if_failed()
