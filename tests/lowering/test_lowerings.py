import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.models import assert_agrees, engine_ops, model, noise, sandwich
from trtkit import CreateTrtGraph, OnnxRunner, ShapeRange
from trtkit.lowering import lower
from trtkit.onnx.editing import editable_copy

PER_CHANNEL = [(), (1,), (4, 1, 1), (1, 4, 1, 1)]
OTHER = [(4,), (4, 1), (1, 4, 4, 4), (2, 1, 1, 1), (1, 1, 4, 1, 1)]


def lower_copy(source, shape):
    lowered = editable_copy(source)
    lower(lowered, {"x": ShapeRange(shape, shape, shape)})
    return lowered


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@given(pairs(4, 7), pairs(5, 8), pairs(0, 3), pairs(0, 3), st.integers(1, 4))
@example((6, 6), (7, 7), (3, 3), (3, 3), 3)
def test_a_stem_on_stacked_pixels_gives_the_same_result(half_size, kernel, starts, ends, channels):
    shape = (2, channels, half_size[0] * 2, half_size[1] * 2)
    text = f"(float{list(shape)} x) => (float[] y) {{ y = Conv<strides=[2,2], pads={[*starts, *ends]}>(x, w) }}"
    source = model(text, w=noise(5, channels, *kernel))
    lowered = lower_copy(source, shape)
    assert lowered.graph[0].op_type == "SpaceToDepth" or min(ends) == 0
    assert_agrees(source, OnnxRunner(ir.to_proto(lowered)))


@given(
    st.lists(
        st.tuples(st.sampled_from(["Mul", "Add"]), st.sampled_from(PER_CHANNEL + OTHER), st.booleans()),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
)
def test_only_per_channel_steps_fold_into_a_conv(steps, has_bias):
    lines = [f"v0 = Conv(x, w{', b' * has_bias})"]
    for index, (op, _, swapped) in enumerate(steps):
        lines.append(f"v{index + 1} = {op}({', '.join([f'v{index}', f'c{index}'][:: -1 if swapped else 1])})")
    constants = {f"c{index}": noise(*shape, seed=index) for index, (_, shape, _) in enumerate(steps)}
    text = f"(float[1,2,4,4] x) => (float[] v{len(steps)}) {{ {' '.join(lines)} }}"
    source = model(text, w=noise(4, 2, 1, 1), b=noise(4), **constants)
    lowered = lower_copy(source, (1, 2, 4, 4))
    folded = next((index for index, step in enumerate(steps) if step[1] in OTHER), len(steps))
    assert len(lowered.graph) == 1 + len(steps) - folded
    assert_agrees(source, OnnxRunner(ir.to_proto(lowered)))


@pytest.mark.parametrize(("outputs", "ops"), [("", ["Conv"]), (", float[] conv", ["Conv", "BatchNormalization"])])
def test_batch_norm_folds_unless_its_input_is_needed(graph_runner, outputs, ops):
    text = f"(float[1,2,4,4] x) => (float[] y{outputs}) {{ conv = Conv(x, w) y = BatchNormalization<epsilon=0.1>(conv, g, b, m, v) }}"
    source = model(text, w=noise(3, 2, 1, 1), g=noise(3, seed=1), b=noise(3, seed=2), m=noise(3), v=noise(3) ** 2)
    graph = CreateTrtGraph(source)()
    assert engine_ops(graph) == ops
    assert_agrees(source, graph_runner(graph))


@pytest.mark.parametrize(
    "text",
    [
        "(uint8[4,5,3] x) => (float[] y) { t = Transpose<perm=[2,0,1]>(x) u = Unsqueeze(t, zero) f = Cast<to=1>(u) g = Sqrt(f) y = Neg(g) }",
        "(float[7] x) => (int64[] y) { a = Neg(x) b = Abs(a) c = Sqrt(b) y = ArgMax<keepdims=0>(c) }",
        "(float[7] x) => (int64[] y) { a = Neg(x) b = Abs(a) c = Sqrt(b) y = ArgMin<axis=-1>(c) }",
        "(float[4,3] x) => (float[] y) { a = Neg(x) b = Abs(a) c = Sqrt(b) y = Slice(c, zero, two) }",
        '(float[1,1,5,6] x) => (float[] y) { a = Neg(x) b = Abs(a) c = Sqrt(b) y = Resize<mode="nearest", nearest_mode="floor", coordinate_transformation_mode="tf_half_pixel_for_nn">(c, , , sizes) }',
    ],
)
def test_a_rewrite_removes_the_fallback(graph_runner, text):
    source = model(text, zero=np.array([0]), two=np.array([2]), sizes=np.array([1, 1, 12, 3]))
    assert CreateTrtGraph(source, lower=False)().report.fallbacks
    graph = CreateTrtGraph(source)()
    assert not graph.report.fallbacks
    assert_agrees(source, graph_runner(graph))


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("precision", ["FP32", "FP16"])
def test_log_softmax_stays_finite_far_from_the_best(graph_runner, opset, precision):
    source = model("(float[2,3,4] x) => (float[2,3,4] y) { y = LogSoftmax <axis = 1> (x) }")
    source.opset_import[0].version = opset
    graph = CreateTrtGraph(source, precision=precision)()
    assert "LogSoftmax" not in engine_ops(graph)
    assert_agrees(source, graph_runner(graph), [{"x": noise(2, 3, 4) * 200}])


@pytest.mark.parametrize(
    "middle",
    [
        "middle = Mod <fmod = 1> (c, x)",
        "i = Cast <to = 6> (c) p = Pow(i, i) middle = Cast <to = 1> (p)",
        "i = Cast <to = 3> (c) p = Clip(i) middle = Cast <to = 1> (p)",
        "s = Constant <value = float {0.1}> () q = QuantizeLinear(c, s) middle = DequantizeLinear(q, s)",
    ],
)
def test_what_tensorrt_would_get_wrong_stays_out(middle):
    reasons = CreateTrtGraph(sandwich(middle)).dry_run().fallbacks_by_reason
    assert any(words in reason for reason in reasons for words in ("wrong", "rounded quotient", "in float32"))
