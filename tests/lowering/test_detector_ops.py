import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import assert_one_engine, assert_same, engine_ops, infer, model, noise, reasons
from trtkit import CreateTrtGraph, OnnxRunner, ShapeRange


def roi_align(attributes, opset=18):
    return model(
        f"""(float[2,3,9,11] x, float[5,4] boxes, int64[5] image) => (float[] y) {{
            a = Neg(x) b = Tanh(a) c = Neg(b)
            y = RoiAlign<output_height=3, output_width=2, spatial_scale=0.5, {attributes}>(c, boxes, image)
        }}""",
        opset=opset,
    )


@pytest.mark.parametrize(
    "source",
    [
        roi_align("sampling_ratio=2"),
        roi_align('sampling_ratio=3, coordinate_transformation_mode="output_half_pixel"', opset=21),
        roi_align("sampling_ratio=1", opset=11),
    ],
    ids=["centred", "cornered", "old"],
)
def test_roi_align(graph_runner, source):
    graph = CreateTrtGraph(source)()
    assert_one_engine(graph)
    with graph_runner(graph) as runner, OnnxRunner(source) as reference:

        @given(st.integers(0, 9999), st.booleans())
        def check(seed, whole):
            random = np.random.default_rng(seed)
            boxes = random.uniform(-6, 28, (5, 4)).astype(np.float32)
            feed = {
                "x": noise(2, 3, 9, 11, seed=seed),
                "boxes": boxes.round() if whole else boxes,
                "image": random.integers(0, 2, 5),
            }
            assert_same(reference.infer(feed), runner.infer(feed), 1e-4)

        check()


@pytest.mark.parametrize("attributes", ["sampling_ratio=0", 'sampling_ratio=2, mode="max"'])
def test_other_roi_aligns_are_left_alone(attributes):
    assert list(reasons(CreateTrtGraph(roi_align(attributes))())) == ["y"]


@pytest.mark.parametrize(("dtype", "largest", "count"), [("float", 1, 8000), ("float", 0, 3841), ("int32", 1, 5000)])
def test_top_k_above_tensorrts_limit(graph_runner, dtype, largest, count):
    source = model(
        f"({dtype}[2,8000] x) => ({dtype}[] v, int64[] i) {{ v, i = TopK<largest={largest}>(x, k) }}", k=[count]
    )
    graph = CreateTrtGraph(source)()
    assert_one_engine(graph)
    with graph_runner(graph) as runner, OnnxRunner(source) as reference:

        @settings(max_examples=10)
        @given(st.integers(0, 999), st.sampled_from([1, 50, 10**6]))
        def check(seed, variety):
            x = np.random.default_rng(seed).integers(-variety, variety + 1, (2, 8000))
            x = (
                x.astype(np.int32)
                if dtype == "int32"
                else np.where(abs(x) == variety, np.copysign(np.inf, x), x).astype(np.float32)
            )
            assert_same(reference.infer({"x": x}), runner.infer({"x": x}))

        check()


def test_a_resize_that_keeps_the_aspect_is_one_engine_for_any_size(graph_runner):
    def branch(name, height, width):
        return f"""{name} () => (float[] out{name}) {{
            p{name} = Div({height}, h) q{name} = Div({width}, w) s{name} = Min(p{name}, q{name}) f{name} = Mul(sides, s{name})
            r{name} = Round(f{name}) i{name} = Cast<to=7>(r{name}) z{name} = Concat<axis=0>(lead, i{name})
            out{name} = Resize<mode="linear">(x, , , z{name})
        }}"""

    source = model(
        f"""(float[1,1,H,W] x) => (float[] y) {{
            shape = Shape<start=2>(x) sides = Cast<to=1>(shape) h = Gather(sides, zero) w = Gather(sides, one) wide = Less(h, w)
            y = If(wide) <then_branch = {branch("a", "short", "long")}, else_branch = {branch("b", "long", "short")}>
        }}""",
        zero=0,
        one=1,
        lead=[1, 1],
        short=np.float32(600),
        long=np.float32(1024),
    )
    graph = CreateTrtGraph(source, input_shapes={"x": ShapeRange((1, 1, 16, 16), (1, 1, 64, 64), (1, 1, 1400, 1400))})()
    assert_one_engine(graph)
    assert "If" not in engine_ops(graph)
    # The last three land on half a pixel, or within rounding of it.
    with graph_runner(graph) as runner:
        for size in [(16, 16), (20, 700), (700, 20), (48, 49), (112, 119), (720, 723)]:
            x = noise(1, 1, *size)
            assert_same(infer(OnnxRunner(source), x=x), runner.infer({"x": x}), 1e-3)


def test_pooling_after_roi_align_is_the_same(graph_runner):
    source = model(
        """(float[1,3,9,11] x, float[40,4] boxes) => (float[] y, float[] mean) {
            crops = RoiAlign<output_height=4, output_width=6, sampling_ratio=1>(x, boxes, image)
            y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(crops) mean = GlobalAveragePool(y)
        }""",
        image=np.zeros(40, np.int64),
    )
    feed = {"x": noise(1, 3, 9, 11), "boxes": np.abs(noise(40, 4)).cumsum(1) * 2}
    assert_same(infer(OnnxRunner(source), **feed), infer(graph_runner(CreateTrtGraph(source)), **feed), 2e-3)
