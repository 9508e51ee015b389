import numpy as np
import pytest

from tests.models import assert_agrees, convnet, model, noise, sandwich
from trtkit import CreateTrtGraph, FeedError, OptionError, ShapeError, ShapeRange

ANY_IMAGE = convnet("N,3,H,W")


def images(*shapes):
    return [{"image": noise(*shape, seed=index)} for index, shape in enumerate(shapes)]


def builds(caplog):
    return caplog.text.count("Building TensorRT engines")


def test_the_default_plan_serves_ordinary_images_with_no_build(graph_runner):
    graph = CreateTrtGraph(ANY_IMAGE, on_new_shape="error")()
    assert graph.report.shapes == {"image": "[1, 3, 16..4096, 16..4096]"}
    assert graph.inputs["image"].shape == (1, 3, None, None)
    assert_agrees(ANY_IMAGE, graph_runner(graph), images((1, 3, 480, 640), (1, 3, 17, 33), (1, 3, 1080, 1920)))


def test_the_default_range_shrinks_to_what_the_model_takes():
    pool = model("(float[N,1,H,W] x) => (float[] y) { y = MaxPool<kernel_shape=[40,40]>(x) }")
    assert CreateTrtGraph(pool)().report.shapes == {"x": "[1, 1, 64..4096, 64..4096]"}
    text = "(float[N,L] x) => (float[] y) { n = Shape<start=1>(x) p = Slice(table, zero, n) y = Add(x, p) }"
    positions = model(text, table=noise(512), zero=np.array([0]))
    assert CreateTrtGraph(positions)().report.shapes == {"x": "[1, 1..512]"}


@pytest.mark.parametrize(
    ("declared", "planned"),
    [
        ("float[N,T,3]", "[1, 1..2048, 3]"),
        ("uint8[H,W,3]", "[16..4096, 16..4096, 3]"),
        ("float[3,H,W]", "[3, 16..4096, 16..4096]"),
    ],
)
def test_only_a_lone_image_has_no_batch_axis(declared, planned):
    assert CreateTrtGraph(model(f"({declared} x) => (int32[] y) {{ y = Cast<to=6>(x) }}"))().report.shapes == {
        "x": planned
    }


def test_a_model_that_no_default_suits_asks_for_shapes():
    source = model("(float[N,K] x) => (float[] y) { y = MatMul(x, w) }", w=noise(7, 2))
    with pytest.raises(ShapeError, match=r"open sizes of 'x'.*MatMul.*input_shapes"):
        CreateTrtGraph(source)()


def test_a_range_needs_no_build(graph_runner, caplog):
    shapes = ShapeRange((0, 3, 8, 8), (2, 3, 16, 16), (4, 3, 32, 40))
    graph = CreateTrtGraph(ANY_IMAGE, precision="FP16", input_shapes={"image:0": shapes})
    feeds = images((1, 3, 8, 8), *[shapes.max] * 7, (3, 3, 9, 31), (1, 3, 8, 8), (1, 3, 8, 8))
    assert_agrees(ANY_IMAGE, graph_runner(graph), feeds)
    assert builds(caplog) == 0


def test_an_empty_batch(graph_runner):
    source = model("(float[N,3] x) => (float[N,2] y) { y = MatMul(x, w) }", w=noise(3, 2))
    graph = CreateTrtGraph(source, input_shapes={"x": ShapeRange((0, 3), (1, 3), (4, 3))}, on_new_shape="error")
    assert_agrees(source, graph_runner(graph), [{"x": noise(n, 3)} for n in (0, 0, 0, 2, 0)])


def test_a_new_shape_is_built_once_and_logged(graph_runner, caplog):
    graph = CreateTrtGraph(ANY_IMAGE, input_shapes={"image": (1, 3, 8, 8)})
    feeds = images((2, 3, 8, 8), (1, 3, 8, 8), (2, 3, 8, 8))
    assert_agrees(ANY_IMAGE, graph_runner(graph), feeds)
    assert_agrees(ANY_IMAGE, graph_runner(graph), feeds)
    assert builds(caplog) == 1
    assert graph().report.engines == 1


def test_a_new_shape_can_be_an_error(graph_runner):
    listed = [(1, 3, 8, 8), (4, 3, 8, 8)]
    with graph_runner(CreateTrtGraph(ANY_IMAGE, input_shapes={"image": listed}, on_new_shape="error")) as runner:
        with pytest.raises(ShapeError, match=r"\(2, 3, 8, 8\).*\[1, 3, 8, 8\] or \[4, 3, 8, 8\]"):
            runner.infer(*images((2, 3, 8, 8)))
        assert_agrees(ANY_IMAGE, runner, images(*listed))


def test_shapes_come_from_data_even_from_a_generator():
    graph = CreateTrtGraph(ANY_IMAGE, data=iter(images((2, 3, 8, 30), (2, 3, 20, 10))))()
    assert graph.report.shapes == {"image": "[2, 3, 8..20, 10..30]"}
    with pytest.raises(FeedError, match="Did you mean 'image'"):
        CreateTrtGraph(ANY_IMAGE, data=[{"images": noise(1, 3, 8, 8)}])()


def test_a_named_size_carries_over_to_other_inputs():
    source = model("(float[N,L] mask, float[N,L] ids) => (float[N,L] y) { y = Mul(ids, mask) }")
    graph = CreateTrtGraph(source, input_shapes={"ids": ShapeRange((1, 2), (2, 4), (8, 9))})()
    assert graph.report.shapes == {"mask": "[1..8, 2..9]", "ids": "[1..8, 2..9]"}


def test_a_range_spans_a_mixed_graph(graph_runner):
    source = sandwich("middle = Det(c)", "N,3,3")
    graph = CreateTrtGraph(
        source, input_shapes={"x": ShapeRange((1, 3, 3), (2, 3, 3), (6, 3, 3))}, on_new_shape="error"
    )
    assert graph().report.engines == 2
    assert_agrees(source, graph_runner(graph), [{"x": noise(n, 3, 3)} for n in (6, 1, 4)])


def test_a_size_that_follows_the_aspect_needs_no_build(graph_runner):
    filling = (
        "h = Shape<end=1>(c) w = Shape<start=1>(c) q = Div(w, h) end = Add(q, one) middle = Slice(c, zero, end, one)"
    )
    source = sandwich(filling, "H,W", zero=np.array([0]), one=np.array([1]))
    shapes = {"x": ShapeRange((2, 2), (4, 4), (12, 12))}
    graph = CreateTrtGraph(source, exclude=["Slice"], input_shapes=shapes, on_new_shape="error")()
    assert "y" in [fallback.node for fallback in graph.report.fallbacks]
    assert_agrees(source, graph_runner(graph), [{"x": noise(*shape)} for shape in ((2, 12), (3, 7), (12, 2))])


def test_an_inner_shape_that_peaks_between_the_corners_gets_its_own_build(graph_runner, caplog):
    filling = "n = Shape(c) rest = Mod(n, four) end = Add(rest, one) middle = Slice(c, zero, end)"
    source = sandwich(filling, "N", **{k: np.array([v]) for k, v in {"zero": 0, "one": 1, "four": 4}.items()})
    graph = CreateTrtGraph(source, exclude=["Slice"], input_shapes={"x": ShapeRange((4,), (8,), (12,))})
    assert_agrees(source, graph_runner(graph), [{"x": noise(n)} for n in (4, 7, 12, 7)])
    assert builds(caplog) == 1


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        ({"imge": (1, 3, 8, 8)}, OptionError, "Did you mean 'image'"),
        ({"image": (3, 8, 8)}, ShapeError, r"model takes \[\?, 3, \?, \?\]"),
        ({"image": (1, 4, 8, 8)}, ShapeError, r"model takes \[\?, 3, \?, \?\]"),
        ({"image": ShapeRange((1, 3, 0, 0), (1, 3, 8, 8), (1, 3, 8, 8))}, ShapeError, "'conv'.*window is larger"),
    ],
)
def test_shapes_that_do_not_suit_the_model(shapes, error, message):
    with pytest.raises(error, match=message):
        CreateTrtGraph(ANY_IMAGE, input_shapes=shapes)()


@pytest.mark.parametrize(
    ("declared", "promised"), [("L,4", (None, 4)), ("3,4", (None, 4)), ("L,5", (None, None)), ("N,L,4", None)]
)
def test_outputs_keep_the_declared_shape_as_far_as_it_holds(declared, promised):
    # With no axes and an open size, Squeeze has no rank to infer.
    source = model(f"(float[1,L,4] x) => (float[{declared}] y) {{ a = Tanh(x) b = Neg(a) c = Exp(b) y = Squeeze(c) }}")
    graph = CreateTrtGraph(source, input_shapes={"x": ShapeRange((1, 2, 4), (1, 3, 4), (1, 8, 4))})()
    assert graph.outputs["y"].shape == promised
