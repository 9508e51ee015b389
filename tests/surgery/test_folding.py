import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import assert_same, infer, model, noise
from tests.surgery.checks import assert_equivalent, names, ops, shapes, with_function
from trtkit import FoldConstants, OnnxRunner

X = {"x": noise(2, 3)}


def folded(source, *feeds, **options):
    result = FoldConstants(source, **options)()
    assert_equivalent(source, result, *feeds)
    return result


def test_constants_keep_their_names_and_the_ends_stay():
    source = model(
        """(float[N,3] x) => (float[N,3] y, float[3] fixed) {
            two = Constant<value_float=2.0>() doubled = Mul(w, two) fixed = Neg(doubled) y = Add(x, doubled)
            unused = Relu(x) }""",
        w=noise(3),
    )
    result = folded(source, X)
    assert sorted(ops(result.graph)) == ["Add", "Identity"]
    assert "doubled" in names(result.graph.initializer) and "w" not in names(result.graph.initializer)
    assert (result.graph.input, result.graph.output) == (source.graph.input, source.graph.output)


def test_fixed_sizes_fold_behind_a_reshape_that_keeps_the_batch_open():
    source = model(
        """(float[N,6] x) => (float[N,?,2] y) {
            s = Shape<end=1>(x) t = Concat<axis=0>(s, rest) r = Reshape(x, t)
            rs = Shape(r) three = Gather(rs, one) scale = Cast<to=1>(three) y = Mul(r, scale) }""",
        rest=[-1, 2],
        one=1,
    )
    assert ops(folded(source, {"x": noise(1, 6)}, {"x": noise(5, 6)}).graph) == ["Shape", "Concat", "Reshape", "Mul"]


def test_a_stale_shape_is_not_believed():
    source = model("(float[N,3] x) => (int64[2] y) <float[1,3] r> { r = Relu(x) y = Shape(r) }")
    assert ops(FoldConstants(source)().graph) == ["Relu", "Shape"]


@pytest.mark.parametrize(
    "nodes",
    [
        "c = RandomNormal<shape=[3]>()",
        "c = RandomUniformLike(w)",
        "q = QuantizeLinear(w, scale) c = DequantizeLinear(q, scale)",
        "q, s, z = DynamicQuantizeLinear(w) c = DequantizeLinear(q, s, z)",
        "c = custom.Plugin(w)",
        """c = Loop(once, yes) <body = b (int64 i, bool go) => (bool on, float r) {
            on = Identity(go) r = RandomUniformLike(scale) }>""",
    ],
)
def test_what_must_run_stays(nodes):
    text = f"(float[2,3] x) => (float[2,3] y) {{ {nodes} y = Add(x, c) }}"
    source = model(text, w=noise(3), scale=np.float32(0.1), once=1, yes=True)
    assert ops(FoldConstants(source)().graph) == ops(source.graph)


@pytest.mark.parametrize("grow", ["ConstantOfShape(size)", "Expand(w, size)", "Tile(w, size)"])
def test_growth_is_limited(grow):
    source = model(f"(float[1] x) => (float[?,?] y) {{ c = {grow} y = Add(x, c) }}", size=[1024, 1024], w=noise(1, 1))
    assert folded(source, {"x": noise(1)}).ByteSize() < 1000
    assert ops(folded(source, {"x": noise(1)}, max_growth=1 << 22).graph) == ["Add"]


def test_bodies_fold_with_what_they_capture_and_a_settled_branch_is_inlined():
    source = model(
        """(float[2,3] x, int64 n) => (float[2,3] y) {
            k = Neg(w) size = Size(x) many = Greater(size, two)
            z = If(many) <then_branch = a () => (float[2,3] t) { e = Exp(k) t = Add(x, e) },
                          else_branch = b () => (float[2,3] t) { t = Neg(x) }>
            y = Loop(n, yes, z) <body = c (int64 i, bool go, float[2,3] v) => (bool on, float[2,3] next) {
                on = Identity(go) u = Abs(k) next = Mul(v, u) }> }""",
        w=noise(3),
        two=2,
        yes=True,
    )
    result = folded(source, X | {"n": np.array(3)}, X | {"n": np.array(0)})
    assert (ops(result.graph), ops(result.graph.node[1].attribute[0].g)) == (["Add", "Loop"], ["Identity", "Mul"])


def test_the_shape_of_a_variable_that_grows_is_not_folded():
    source = model(
        """(float[2,3] x) => (float[?,3] y, int64[?,2] seen) {
            y, seen = Loop(n, yes, x) <body = c (int64 i, bool go, float[?,3] v) => (bool on, float[?,3] next, int64[2] s) {
                on = Identity(go) s = Shape(v) next = Concat<axis=0>(v, x) }> }""",
        n=3,
        yes=True,
    )
    folded(source, X)


def test_a_constant_loop_and_a_function_fold():
    source = model(
        """(float[2,3] x) => (float[2,3] y) {
            c = Loop(n, yes, w) <body = b (int64 i, bool go, float[3] v) => (bool on, float[3] next) {
                on = Identity(go) next = Add(v, w) }>
            d = custom.Twice(c) y = Add(x, d) }""",
        n=3,
        yes=True,
        w=noise(3),
    )
    assert ops(folded(with_function(source, "Twice (a) => (b) { b = Add(a, a) }"), X).graph) == ["Add"]


@pytest.mark.parametrize("ir_version", [3, 10])
def test_weights_that_are_also_inputs_fold(ir_version):
    source = model("(float[2,3] x, float[3] w) => (float[2,3] y) { c = Neg(w) y = Add(x, c) }", opset=9, w=noise(3))
    source.ir_version = ir_version
    result = folded(source, X)
    assert (ops(result.graph), names(result.graph.input)) == (["Add"], ["x"])


def test_a_cast_that_matters_stays_and_no_shape_is_made_up():
    source = model("(float[N,3] x) => (float[N,3] y) { a = Neg(x) b = Cast<to=7>(a) y = Cast<to=1>(b) }")
    result = folded(source, X)
    assert (ops(result.graph), shapes(result)) == (ops(source.graph), shapes(source))


def test_a_type_that_numpy_lacks_is_kept():
    source = model(
        "(float[2,3] x) => (float[2,3] y) { h = Cast<to=17>(w) c = Cast<to=1>(h) y = Add(x, c) }", 19, w=noise(3)
    )
    onnx.checker.check_model(folded(source, X), full_check=True)


ENDS = st.integers(-7, 7) | st.sampled_from([-(2**63), 2**63 - 1, 2**31 - 1])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(ENDS, ENDS, st.sampled_from([-2, -1, 1, 2]), st.sampled_from([-1, 0, 1]))
def test_slices_are_those_of_onnx_runtime(start, end, step, axis):
    text = "(float x) => (float[?,?] y) { c = Slice(w, start, end, axis, step) y = Add(x, c) }"
    folded(model(text, w=noise(4, 5), start=[start], end=[end], axis=[axis], step=[step]), {"x": noise()})


def test_text_is_a_constant_too():
    source = model('(float[2,3] x) => (string[1] y) { c = Constant<value=string[1] {"a"}>() y = Identity(c) }')
    assert [tensor.string_data for tensor in FoldConstants(source)().graph.initializer] == [[b"a"]]


@pytest.mark.parametrize(
    ("shape", "node"),
    [
        ("2,1,5,5", "MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)"),
        ("2,1,5,5", "com.microsoft.Gelu(x)"),
        ("-1,1,-1,5", "Concat<axis=2>(x, x)"),
    ],
)
def test_sizes_that_onnx_gets_wrong_or_not_at_all(shape, node):
    text = f"(float[{shape}] x, int64 k) => (int64[4] y) {{ a = {node} b = Relu(a) s = Shape(b) y = Add(s, k) }}"
    source, feed = model(text), {"x": noise(2, 1, 5, 5), "k": np.array(0)}
    result = FoldConstants(source)()
    assert ("Shape" in ops(result.graph)) == ("Gelu" not in node)
    assert_same(infer(OnnxRunner(source), **feed), infer(OnnxRunner(result), **feed))
