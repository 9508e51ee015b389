import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.models import assert_agrees, convnet, engine_ops, model, noise
from trtkit import Comparator, ConvertPrecision, CpuRunner, CreateTrtGraph, OnnxRunner, OptionError, Tolerance

W = noise(300, 300) / 17
X = {"x": noise(2, 300)}


def net(body, batch=2, **weights):
    used = {"w": W} if "w)" in body else {}
    return model(f"(float[{batch},300] x) => (float[] y) {{ {body} }}", **used | weights)


def kept(graph):
    return {entry.node for entry in graph.report.kept_in_fp32}


def verdict(source, runner, feeds):
    return {failure.validator for failure in Comparator().run([OnnxRunner(source), runner], feeds).failures}


@pytest.mark.parametrize(
    ("body", "factor", "stay"),
    [
        ("a = Mul(x, c) e = Exp(a) s = ReduceSum(e, last) p = Div(e, s) y = MatMul(p, w)", 8, "esp"),
        ("a = Mul(x, c) e = Exp(a) m = MatMul(e, w) t = Abs(m) l = Log(t) y = MatMul(l, w)", 8, "emtl"),
        ("a = Mul(x, c) p = Softplus(a) y = MatMul(p, w)", 40, "p"),
        ("a = Mul(x, c) b = Abs(a) s = ReduceSum(b, last) d = Div(a, s) y = MatMul(d, w)", 900, "sd"),
        ("a = Mul(x, c) n = LpNormalization(a) y = MatMul(n, w)", 900, "n"),
    ],
)
def test_what_is_known_to_overflow_needs_no_data(graph_runner, body, factor, stay):
    source = net(body, c=np.float32(factor), **{"last": np.array([1])} if "last" in body else {})
    graph = CreateTrtGraph(source, precision="FP16")()
    assert kept(graph) == set(stay)
    assert not verdict(source, graph_runner(graph), [X]) & {"NoNaN", "NoInf"}


def test_cheap_work_between_kept_nodes_gets_no_casts():
    source = net("e = Exp(x) t = Tanh(e) n = Neg(t) f = Exp(n) g = Tanh(f) y = MatMul(g, w)")
    assert engine_ops(CreateTrtGraph(source, precision="FP16")()).count("Cast") == 2


OVERFLOWING = {
    "product": "a = MatMul(x, w) b = Mul(a, c) d = MatMul(b, big) y = MatMul(d, small)",
    "attention": "a = Mul(x, c) t = Transpose(a) s = MatMul(a, t) y = MatMul(s, x)",
    "square": "a = Mul(x, c) b = Mul(a, a) y = MatMul(b, small)",
}


def overflowing(name, factor, batch=2):
    weights = {key: W * scale for key, scale in (("big", 900), ("small", 0.01)) if key in OVERFLOWING[name]}
    return net(OVERFLOWING[name], batch, c=np.float32(factor), **weights)


@pytest.mark.parametrize("name", OVERFLOWING)
@pytest.mark.parametrize("factor", [1, 900])
def test_the_cpu_and_the_gpu_overflow_alike_and_data_or_bf16_prevents_it(graph_runner, name, factor):
    source = overflowing(name, factor)
    found = verdict(source, graph_runner(CreateTrtGraph(source, precision="FP16")), [X])
    assert found & {"NoNaN", "NoInf"} if factor > 1 else not found
    measured = CreateTrtGraph(source, precision="FP16", data=[{"x": X["x"] * 0}, X])()
    assert bool(kept(measured)) == (factor > 1)
    for graph in (measured, CreateTrtGraph(source, precision="BF16")):
        assert_agrees(source, graph_runner(graph), [X])


def test_measured_ranges_hold_for_new_shapes_and_for_tiny_values(graph_runner):
    source = overflowing("product", 900, "N")
    assert_agrees(source, graph_runner(CreateTrtGraph(source, precision="FP16", data=X)), [{"x": noise(5, 300)}])
    source, tiny = net("a = MatMul(x, w) b = Mul(a, c) y = MatMul(b, w)", c=np.float32(1e4)), {"x": X["x"] * 1e-7}
    assert verdict(source, CpuRunner(CreateTrtGraph(source, precision="FP16")), [tiny])
    assert_agrees(source, graph_runner(CreateTrtGraph(source, precision="FP16", data=tiny)), [tiny])


def test_the_user_keeps_nodes_in_fp32():
    assert "conv" in kept(CreateTrtGraph(convnet(), precision="FP16", keep_fp32="Conv")())
    with pytest.raises(OptionError, match=r"keep_fp32 names 'Conf'.*'Conv'"):
        CreateTrtGraph(convnet(), precision="FP16", keep_fp32=["Conf"])()


def test_a_kept_node_keeps_the_convolution_that_it_is_folded_into():
    text = "(float[1,2,4,4] x) => (float[] y) { conv = Conv(x, w) scaled = Mul(conv, gain) y = Relu(scaled) }"
    graph = CreateTrtGraph(model(text, w=noise(2, 2, 1, 1), gain=noise(2, 1, 1)), precision="FP16", keep_fp32="Mul")()
    assert "Mul" not in engine_ops(graph)
    assert "conv" in kept(graph)


def test_bf16_is_one_engine_and_really_rounds(graph_runner):
    graph = CreateTrtGraph(convnet(), precision="bf16")()
    assert (graph.report.arithmetic, graph.report.fallbacks, engine_ops(graph).count("Cast")) == ("BF16", (), 2)
    assert_agrees(convnet(), graph_runner(graph))
    assert not Comparator([Tolerance(rtol=1e-3)]).run([OnnxRunner(convnet()), graph_runner(graph)])


@pytest.fixture(scope="module")
def in_bf16():
    text = "(float[8] x, float[8] z) => (float[8] y) { a = Mul(x, z) b = Add(a, x) y = Sub(b, z) }"
    with CpuRunner(CreateTrtGraph(model(text), precision="BF16")) as runner:
        yield runner


@given(*[arrays(np.float32, 8, elements=st.integers(-(10**7), 10**7))] * 2)
def test_cpu_runner_rounds_every_step_as_bf16_does(in_bf16, x, z):
    a, b = x.astype(ml_dtypes.bfloat16), z.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(in_bf16.infer({"x": x, "z": z})["y"], (a * b + a - b).astype(np.float32))


@pytest.mark.parametrize("precision", ["FP16", "BF16"])
def test_convert_precision_gives_valid_onnx_with_the_same_ends(precision):
    source = convnet("N,3,H,W")
    converted = ConvertPrecision(source, precision)()
    onnx.checker.check_model(converted, full_check=True)
    assert (converted.graph.input, source) == (source.graph.input, convnet("N,3,H,W"))
    with OnnxRunner(converted) as runner:
        assert runner.precision == precision
        assert_agrees(source, runner, [{"image": noise(2, 3, 9, 9)}])


def test_a_filter_bank_stays_in_fp32():
    source = model(
        "(float[1,1,999] x) => (float[] y) { s = Neg(x) bands = Conv(s, w) y = Conv(bands, v) }",
        w=noise(8, 1, 256),
        v=noise(8, 8, 3),
    )
    assert kept(CreateTrtGraph(source, precision="FP16")()) == {"s", "bands"}


@pytest.mark.parametrize("precision", ["FP16", "BF16"])
@pytest.mark.parametrize(
    ("body", "offset"),
    [
        ("s = Sub(x, c) n = Div(s, d) y = MatMul(n, w)", 122.4),
        ("s = Div(x, d) e = Div(c, d) n = Sub(s, e) y = MatMul(n, w)", 2010),
        ("m = MatMul(x, w) z = Div(m, d) l = Div(z, d) p = Softmax(l) q = Add(p, c) y = Log(q)", 0),
        ("m = MatMul(x, w) z = Div(m, d) l = Div(z, d) p = Sigmoid(l) q = Sub(c, p) y = Log(q)", 1.0001),
    ],
)
def test_a_large_offset_and_a_logarithm_keep_their_digits(graph_runner, precision, body, offset):
    source = net(body, c=np.float32(offset), d=np.float32(0.1))
    feeds = [{"x": X["x"] / 10 + np.float32(offset if offset > 2 else 0)}]
    graph = CreateTrtGraph(source, precision=precision)
    assert not verdict(source, graph_runner(graph), feeds) & {"NoNaN", "NoInf", *["Tolerance"] * (offset > 2)}
