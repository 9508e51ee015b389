import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.models import assert_agrees, convnet, engine_ops, infer, model, noise, sandwich
from trtkit import Comparator, CpuRunner, CreateTrtGraph, OnnxRunner, Tolerance


def fp16(source, **options):
    return CreateTrtGraph(source, precision="FP16", **options)()


def kept(graph):
    return {entry.node for entry in graph.report.kept_in_fp32}


def test_fp16_casts_only_at_the_ends(graph_runner):
    graph = fp16(convnet())
    assert engine_ops(graph) == ["Cast", "Conv", "Relu", "GlobalMaxPool", "Flatten", "MatMul", "Cast"]
    onnx.checker.check_model(graph.program.steps[0].model.content, full_check=True)
    assert graph.outputs["logits"].dtype == graph.inputs["image"].dtype == np.float32
    assert_agrees(convnet(), graph_runner(graph))
    assert not Comparator([Tolerance(rtol=1e-5)]).run([OnnxRunner(convnet()), graph_runner(graph)])


@pytest.fixture(scope="module")
def arithmetic():
    text = "(float[8] x, float[8] z) => (float[8] y) { a = Mul(x, z) b = Add(a, x) y = Div(b, z) }"
    with CpuRunner(fp16(model(text))) as runner:
        yield runner


@given(*[arrays(np.float32, 8, elements=st.floats(-1e5, 1e5, width=32))] * 2)
def test_cpu_runner_rounds_every_step_as_fp16_does(arithmetic, x, z):
    with np.errstate(all="ignore"):
        a, b = x.astype(np.float16), z.astype(np.float16)
        expected = (a * b + a) / b
    np.testing.assert_array_equal(arithmetic.infer({"x": x, "z": z})["y"], expected.astype(np.float32))


def test_an_inner_overflow_shows(graph_runner):
    text = "(float[1,64] x) => (float[1,64] y) { big = MatMul(x, up) y = MatMul(big, down) }"
    source = model(text, up=np.full((64, 64), 100, np.float32), down=np.full((64, 64), 1e-3, np.float32))
    result = Comparator().run([OnnxRunner(source), graph_runner(fp16(source))], [{"x": np.full((1, 64), 100, "f")}])
    assert "NoInf" in {failure.validator for failure in result.failures}


def test_a_model_that_is_already_fp16_overflows_too():
    graph = CreateTrtGraph(model("(float16[1] x) => (float16[1] y) { a = Mul(x, x) y = Div(a, x) }"))()
    assert graph.report.arithmetic == "FP16"
    assert np.isinf(infer(CpuRunner(graph), x=np.array([300], np.float16))["y"]).all()


@pytest.mark.parametrize(
    ("body", "constant", "stay"),
    [
        ("a = Mul(x, c) b = Abs(a) y = Div(b, c)", 1e6, {"a", "b", "y"}),
        ("a = Mul(x, c) b = MatMul(a, w) d = Softmax(b) y = Neg(d)", 7e4, {"a", "b", "d"}),
        ("a = Relu(x) b = Add(a, c) d = Log(b) y = MatMul(d, w)", 1e-12, {"a", "b", "d"}),
        ("a = Min(x, c) y = MatMul(a, w)", 3e38, {"a"}),
        ("a = Mul(x, c) i = Cast<to=7>(a) y = Cast<to=1>(i)", 30001, {"a", "y"}),
        (
            "a = Mul(x, c) s = Mul(a, a) m = ReduceMean(s) r = Sqrt(m) n = Div(a, r) y = MatMul(n, w)",
            900,
            {"s", "m", "r", "n"},
        ),
        ("y = Mul(x, c)", 30000, set()),
    ],
)
def test_what_fp16_cannot_hold_stays_in_fp32(graph_runner, body, constant, stay):
    source = model(f"(float[4,4] x) => (float[4,4] y) {{ {body} }}", c=np.float32(constant), w=noise(4, 4))
    graph = fp16(source)
    assert kept(graph) == stay
    assert_agrees(source, graph_runner(graph))


def test_ids_given_as_floats_are_not_rounded(graph_runner):
    text = "(float[1,2] ids) => (float[] y) { flat = Flatten(ids) i = Cast<to=6>(flat) y = Gather(table, i) }"
    graph = fp16(model(text, table=np.arange(5000, dtype=np.float32)))
    assert infer(graph_runner(graph), ids=np.array([[2049, 4097]], np.float32))["y"].tolist() == [[2049, 4097]]


def test_resize_keeps_its_scales_in_fp32(graph_runner):
    text = '(float[1,2,5,5] x) => (float[] y) { a = Relu(x) y = Resize<mode="linear">(a, , scales) }'
    source = model(text, scales=np.array([1, 1, 2, 2], np.float32))
    graph = fp16(source)
    assert not graph.report.fallbacks
    assert_agrees(source, graph_runner(graph))


def test_fallbacks_run_in_fp32(graph_runner):
    source = sandwich("middle = Det(c)")
    graph = fp16(source)
    assert [node.op_type for node in onnx.load_from_string(graph.program.steps[1].model.content).graph.node] == ["Det"]
    assert_agrees(source, graph_runner(graph), [{"x": np.stack([np.eye(3, dtype="f") * 4 - 2] * 2)}])


@pytest.mark.parametrize(("precision", "expected"), [("FP32", 1 + 2**-12), ("TF32", 1)])
def test_cpu_runner_rounds_tf32_and_not_fp32(precision, expected):
    graph = CreateTrtGraph(
        model("(float[3,1] x) => (float[3,1] y) { y = MatMul(x, w) }", w=np.ones((1, 1), "f")), precision=precision
    )
    x = np.array([[1 + 2**-12], [3e38], [np.inf]], np.float32)
    with CpuRunner(graph) as runner:
        assert runner.precision == precision
        assert runner.infer({"x": x})["y"].ravel().tolist() == [expected, x[1, 0], np.inf]


def test_the_report_owns_up_to_tf32():
    report = CreateTrtGraph(convnet())().report
    is_rtx = report.tensorrt.startswith("tensorrt_rtx")
    assert report.arithmetic == ("TF32" if is_rtx else "FP32")
    assert ("cannot turn TF32 off" in str(report)) == is_rtx


def test_a_sigmoid_near_zero_keeps_its_digits():
    x = np.float32([-200, -30, -14, 0, 200])
    result = infer(CpuRunner(CreateTrtGraph(model("(float[5] x) => (float[5] y) { y = Sigmoid(x) }"))), x=x)
    np.testing.assert_allclose(result["y"], 1 / (1 + np.exp(-x.astype(float))), rtol=1e-4, atol=1e-30)
