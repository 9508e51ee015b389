import numpy as np
import onnx
import pytest

from tests.models import convnet, infer, model, noise
from tests.surgery.checks import assert_equivalent, shapes, with_function
from trtkit import InferShapes, MarkOutputs, OnnxRunner, OptionError, SetInputShapes, ShapeError


def test_names_of_sizes_are_carried_along():
    found = shapes(InferShapes(convnet("batch,3,16,16"))())
    assert (found["relu"], found["logits"]) == (["batch", 8, 16, 16], ["batch", 5])


@pytest.mark.parametrize(
    ("shape", "nodes", "expected"),
    [
        ("N,6", "s = Shape<end=1>(x) t = Concat<axis=0>(s, rest) y = Reshape(x, t)", ["N", 3, 2]),
        ("N,6", "s = Shape(x) y = Expand(w, s)", ["N", 6]),
        ("N,6", "y = Slice(x, zero, one, zero)", [None, 6]),
        ("N,6", "y = com.microsoft.Gelu(x)", ["N", 6]),
        ("N,6", "y = com.microsoft.ExpandDims(x, axis)", ["N", 1, 6]),
        ("N,6", "g = com.microsoft.ExpandDims(x, axis) y = Relu(g)", ["N", 1, 6]),
        ("2,6", "y = NonZero(x)", [2, None]),
        ("2,6", "f = Reshape(x, all) y, i, c = com.microsoft.Unique(f)", [None]),
        ("2,6", "m = ArgMax<axis=1, keepdims=0>(x) y = ConstantOfShape(m)", [None, None]),
        ("N,6", "y = Squeeze(x)", None),
        ("N,6,4", "y = GroupNormalization<num_groups=2>(x, w6, w6)", ["N", 6, 4]),
        (
            "N,1,5,5",
            "y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
            ["N", 1, None, None],
        ),
        ("N,6", "y = custom.Twice(x)", ["N", 12]),
        (
            "N,6",
            """y = Scan<num_scan_inputs=1, body = b (float[] row) => (float[] r) { r = Concat<axis=0>(row, row) }>(x)""",
            ["N", 12],
        ),
        (
            "N,6",
            "y = Loop(three, yes) <body = b (int64 i, bool go) => (bool on, float[] r) { on = Identity(go) r = Neg(x) }>",
            [3, "N", 6],
        ),
        (
            "2,6",
            """y = Loop(three, yes) <body = b (int64 i, bool go) => (bool on, float[] r) {
                m = ReduceMax<keepdims=0>(x) on = Less(m, w) r = Neg(x) }>""",
            [None, 2, 6],
        ),
        (
            "2,6",
            """last, y = Loop("", yes, zero) <body = b (int64 i, bool go, int64[1] k) => (bool on, int64[1] n, float[] r) {
                n = Add(k, one) s = Squeeze(n) on = Less(s, three) r = Neg(x) }>""",
            [3, 2, 6],
        ),
        (
            "2,6",
            """m = ReduceMax<keepdims=0>(x) c = Less(m, w) y = If(c) <then_branch = a () => (float[] t) { t = Neg(x) },
                else_branch = b () => (float[] e) { e = Concat<axis=0>(x, x) }>""",
            [None, 6],
        ),
    ],
)
def test_only_what_always_holds_is_recorded(shape, nodes, expected):
    weights = {"rest": [-1, 2], "zero": [0], "one": [1], "all": [-1], "three": 3, "yes": True, "axis": np.int32(1)}
    source = model(
        f"(float[{shape}] x) => (float[] z) {{ {nodes} z = Cast<to=1>(y) }}", 21, w=noise(), w6=noise(6), **weights
    )
    with_function(source, "Twice (a) => (b) { b = Concat<axis=1>(a, a) }").functions[0].opset_import[0].version = 21
    result = InferShapes(source)()
    assert (shapes(result).get("y"), len(result.functions)) == (expected, 1)


def test_a_plugin_is_taken_at_its_word():
    source = model("(float[N,6] x) => (float[] y) <float[N,4] p> { p = custom.Plugin(x) y = Relu(p) }")
    assert shapes(InferShapes(source)())["y"] == ["N", 4]
    assert shapes(SetInputShapes(source, {"x": (2, 8)})())["y"] == [None, None]


def test_a_default_that_a_feed_may_replace_fixes_no_size():
    source = model("(float[6] x, int64[2] to) => (float[?,?] y) { y = Reshape(x, to) }", to=[2, 3])
    assert shapes(InferShapes(source)())["y"] == [None, None]


def test_inner_shapes_follow_new_input_shapes():
    annotated = InferShapes(convnet())
    fixed = SetInputShapes(annotated, {"image:0": (4, 3, 8, np.int64(9))})()
    assert (shapes(fixed)["relu"], shapes(fixed)["logits"]) == ([4, 8, 8, 9], [4, 5])
    assert_equivalent(convnet("N,3,H,W"), fixed, {"image": noise(4, 3, 8, 9)})
    opened = shapes(SetInputShapes(annotated, {"image": ("batch", 3, None, -1)})())
    assert (opened["image"], opened["relu"]) == (["batch", 3, None, None], ["batch", 8, None, None])


def test_shapes_in_bodies_are_redone():
    text = """(float[{0},3] x) => (float[{0},3] y) {{
        y = Loop(n, yes, x) <body = b (int64 i, bool go, float[{0},3] v) => (bool on, float[{0},3] next) {{
            on = Identity(go) next = Add(v, x) }}> }}"""
    result = SetInputShapes(model(text.format(1), n=2, yes=True), {"x": (4, 3)})()
    assert shapes(result)["y"] == [4, 3]
    assert_equivalent(model(text.format(4), n=2, yes=True), result, {"x": noise(4, 3)})


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"image": (1, 4, 16, 16)}, ShapeError, "'conv'.*3 channels"),
        ({"image": (1, 3, 16)}, ShapeError, "has 3 sizes, but the input has 4"),
        ({"imag": (1, 3, 16, 16)}, OptionError, "Did you mean 'image'"),
    ],
)
def test_a_contradiction_is_an_error(given, error, message):
    with pytest.raises(error, match=message):
        SetInputShapes(convnet(), given)()


@pytest.mark.parametrize("batch", [2, "N"])
def test_a_batch_that_the_export_spelled_out_cannot_change(batch):
    source = model("(float[1,2,3] x) => (float[1,6] y) { y = Reshape(x, to) }", to=[1, 6])
    with pytest.raises(ShapeError, match=r"'y' \(Reshape\)"):
        SetInputShapes(source, {"x": (batch, 2, 3)})()


def test_every_recorded_shape_is_the_real_one():
    result = MarkOutputs(convnet("N,3,16,16"), all=True)()
    onnx.checker.check_model(result, full_check=True)
    for name, array in infer(OnnxRunner(result), image=noise(7, 3, 16, 16)).items():
        assert [7, *shapes(result)[name][1:]] == list(array.shape)


def test_a_batch_that_a_reshape_would_swallow_cannot_be_opened():
    source = model(
        "(float[1,2,3] x) => (float[1,5] y) { r = Reshape(x, to) y = MatMul(r, w) }", to=[1, -1], w=noise(6, 5)
    )
    with pytest.raises(ShapeError, match=r"'y' \(MatMul\)"):
        SetInputShapes(source, {"x": ("N", 2, 3)})()
