import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import assert_one_engine, assert_same, backends, infer, model, noise, reasons
from trtkit import CpuRunner, CreateTrtGraph, OnnxRunner, RunError, ShapeRange

# `a` and `b` are the rows of `x` that two masks pick, `i` the places of those in `a`, and `n` their number.
PICKED = """(float[N,3] x) => (%s[] y) {
    first = Gather<axis=1>(x, s0) second = Gather<axis=1>(x, s1)
    mask = Greater(first, f0) places = NonZero(mask) i = Squeeze(places, v0) a = Gather(x, i)
    other = Greater(second, f0) b = Compress<axis=0>(x, other)
    shape = Shape(a) n = Gather(shape, s0) nv = Unsqueeze(n, v0)
    %s
}"""
CONSTANTS = {
    **{f"s{n}": n for n in range(4)},
    **{f"v{n}": [n] for n in range(9)},
    "m1": [-1],
    "m2": [-2],
    "far": [2**63 - 1],
    "before": [-(2**63)],
    "f0": np.float32(0),
    "f7": np.float32(7),
    "w": noise(3, 4),
    "bias": noise(4),
    "kernel": noise(2, 3, 1),
    "twice": [2, 1],
    "wide": [-1, 3, 1],
    "v00": [0, 0],
}
RULES = {
    "identity": "y = Identity(a)",
    "places in two axes": "m = Greater(x, f0) p = NonZero(m) y = Cast<to=1>(p)",
    "places in padded rows": "m = Less(a, f0) p = NonZero(m) t = Transpose(p) y = GatherND(a, t)",
    "count": "y = Cast<to=1>(n)",
    "broadcast": "p = Unsqueeze(a, v1) d = Sub(p, b) y = Abs(d)",
    "integer division": "e = Add(i, s1) q = Div(s3, e) y = Cast<to=1>(q)",
    "sum": "y = ReduceSum(a, v0)",
    "sum of rows": "c = Concat<axis=0>(a, x) y = ReduceSum<keepdims=0>(c, m1)",
    "product": "y = ReduceProd(a)",
    "largest": "c = Concat<axis=0>(a, x) y = ReduceMax(c, v0)",
    "mean": "c = Concat<axis=0>(a, x) y = ReduceMean(c, v0)",
    "argmin": "c = Concat<axis=0>(a, x) k = ArgMin(c) y = Cast<to=1>(k)",
    "softmax": "c = Concat<axis=0>(a, x) y = Softmax<axis=0>(c)",
    "running sum": "y = CumSum<reverse=1>(a, s0)",
    "dense layer": "y = Gemm(a, w, bias)",
    "inner product": "t = Transpose(a) y = MatMul(t, a)",
    "convolution": "r = Reshape(a, wide) y = Conv(r, kernel)",
    "flatten": "y = Reshape(a, m1)",
    "concat": "y = Concat<axis=0>(a, b, x, a)",
    "concat columns": "y = Concat<axis=1>(a, a)",
    "head": "y = Slice(a, v0, v2)",
    "tail": "y = Slice(a, m2, far)",
    "every other": "y = Slice(a, v1, m1, v0, v2)",
    "reversed": "c = Concat<axis=0>(a, x) y = Slice(c, m1, before, v0, m1)",
    "as many as": "y = Slice(x, v0, nv)",
    "the rest": "y = Slice(x, nv, far)",
    "split": "p, y, q = Split<axis=1, num_outputs=3>(a)",
    "last row": "c = Concat<axis=0>(x, a) y = Gather(c, m1)",
    "pad to a size": "h = Slice(a, v0, v4) s = Shape<end=1>(h) d = Sub(v4, s) p = Concat<axis=0>(v00, d, v0) y = Pad(h, p, f7)",
    "pad in front": "p = Concat<axis=0>(v2, v1, v00) y = Pad(a, p)",
    "tile": "y = Tile(a, twice)",
    "fill": "y = Expand(f7, shape)",
    "range": "r = Range(s1, n, s2) y = Cast<to=1>(r)",
    "range of padded rows": "c = Min(n, s2) r = Range(s0, c, s1) y = Gather(a, r)",
    "count of a mask": "c = Cast<to=7>(other) k = ReduceSum<keepdims=0>(c) r = Range(s0, k, s1) y = Gather(x, r)",
    "sort": "y, k = TopK<axis=0>(a, nv)",
    "best few": "c = Min(nv, v3) v, k = TopK<axis=0, largest=0>(a, c) y = GatherElements(a, k)",
    "scatter rows": "p = Unsqueeze(i, v1) u = Neg(a) y = ScatterND(x, p, u)",
    "scatter elements": "p = Unsqueeze(i, v1) e = Expand(p, shape) b2 = Neg(a) y = ScatterElements(x, e, b2)",
    "branch on emptiness": "e = Equal(n, s0) y = If(e) <then_branch = t () => (float[] p) { p = Neg(b) }, else_branch = f () => (float[] q) { q = Abs(a) }>",
}


def picked(rule, rows="N"):
    return model(PICKED.replace("N", str(rows), 1) % ("float", rule), **CONSTANTS)


@pytest.mark.parametrize("rows", [6, "N"])
@pytest.mark.parametrize("rule", RULES)
def test_a_length_that_depends_on_the_data_stays_in_the_engine(graph_runner, rule, rows):
    source = picked(RULES[rule], rows)
    shapes = {"x": ShapeRange((1, 3), (6, 3), (5000, 3))} if rows == "N" and rule != "sort" else {"x": (6, 3)}
    graph = CreateTrtGraph(source, input_shapes=shapes, on_new_shape="error")()
    assert_one_engine(graph)
    sizes = [6] if graph.inputs["x"].shape == (6, 3) else [1, 6] if rule == "broadcast" else [1, 6, 4500]
    with graph_runner(graph) as runner, OnnxRunner(source) as reference:

        @settings(max_examples=20)
        @given(st.integers(0, 999), st.sampled_from([0, 0, -9, 9]), st.sampled_from(sizes))
        def check(seed, shift, size):
            x = noise(size, 3, seed=seed) + np.float32([shift, 0, 0])
            if size < 10 or rule not in ("product", "sum", "running sum", "inner product"):  # these drift
                rough = rule in ("dense layer", "inner product", "convolution")  # TF32
                assert_same(reference.infer({"x": x}), runner.infer({"x": x}), 5e-2 if rough else 1e-4)

        check()


def test_an_op_with_no_rule_gets_the_real_rows_on_the_cpu(graph_runner):
    source = picked("y = Trilu(a)", 6)
    graph = CreateTrtGraph(source)()
    assert backends(graph) == ["tensorrt", "onnxruntime"]
    assert "length of its input depends on the data" in reasons(graph)["y"]
    for seed in range(3):
        assert_same(
            infer(OnnxRunner(source), x=noise(6, 3, seed=seed)), infer(graph_runner(graph), x=noise(6, 3, seed=seed))
        )


def test_lengths_that_do_not_fit_are_an_error_as_in_the_source(graph_runner):
    source = picked("y = Add(a, b)", 4)

    def rows(first, second):
        return np.float32([[row + 1 if row < first else -1, 1 if row < second else -1, row] for row in range(4)])

    with graph_runner(CreateTrtGraph(source)) as runner, OnnxRunner(source) as reference:
        for x in (rows(3, 3), rows(1, 4), rows(2, 1), rows(1, 0), rows(0, 0)):
            assert_same(reference.infer({"x": x}), runner.infer({"x": x}))
        for each in (reference, runner):
            with pytest.raises(RunError):
                each.infer({"x": rows(2, 3)})


def test_an_excluded_op_leaves_and_the_rest_stays():
    source = picked("t = Tanh(a) u = Neg(t) v = Exp(u) y = Abs(v)", 6)
    graph = CreateTrtGraph(source, exclude="Tanh")()
    assert (backends(graph), list(reasons(graph))) == (["tensorrt", "onnxruntime", "tensorrt"], ["t"])
    assert_same(infer(OnnxRunner(source), x=noise(6, 3)), infer(CpuRunner(graph), x=noise(6, 3)), 1e-6)


@pytest.mark.parametrize("rule", ["y = Gather(a, s1)", "y = Gather(a, m2)", "y, k = TopK<axis=0>(a, v2)"])
def test_too_few_rows_are_an_error_as_in_the_source(graph_runner, rule):
    source, x = picked(rule, 4), np.float32([[1, 2, 3], [-1, 0, 0], [4, 5, 6], [-1, 0, 0]])
    with graph_runner(CreateTrtGraph(source)) as runner, OnnxRunner(source) as reference:
        assert_same(reference.infer({"x": x}), runner.infer({"x": x}))
        for each in (reference, runner):
            with pytest.raises(RunError):
                each.infer({"x": x - np.float32(2)})
