import json

import numpy as np
import onnx
import pytest

from tests.models import assert_agrees, assert_one_engine, assert_same, engine_ops, infer, model, noise
from trtkit import (
    Comparator,
    ConvertPrecision,
    CpuRunner,
    CreateTrtGraph,
    LoadTrtGraph,
    OnnxRunner,
    SaveTrtGraph,
    TrtkitError,
)

both = pytest.mark.parametrize("precision", ["INT8", "FP8"])


def feeds(*shape, count=4, first=100):
    return [{"x": noise(*shape, seed=seed)} for seed in range(first, first + count)]


def mlp(rows="32", seed=0, opset=17):
    text = f"""(float[{rows},64] x) => (float[{rows},32] y) {{
        a = MatMul(x, wa) b = MatMul(x, wb) sum = Add(a, b) hidden = Relu(sum)
        y = Gemm<transB=1, alpha=0.5>(hidden, wy, bias)
    }}"""
    weights = {"wa": noise(64, 64, seed=seed), "wb": noise(64, 64, seed=1), "wy": noise(32, 64, seed=2)}
    return model(text, opset, bias=noise(32), **{name: array / 8 for name, array in weights.items()})


def dense(weights):
    return model("(float[64,64] x) => (float[64,64] y) { y = MatMul(x, w) }", w=weights)


def resnet():
    text = """(float[1,3,32,32] x) => (float[1,16] y) {
        stem = Conv<strides=[2,2], pads=[3,3,3,3]>(x, w0) normal = BatchNormalization(stem, gain, shift, shift, gain)
        skip = Relu(normal) inner = Conv<pads=[1,1,1,1]>(skip, w1) active = Relu(inner)
        branch = Conv<pads=[1,1,1,1], group=32>(active, w2) sum = Add(branch, skip)
        pooled = ReduceMax<axes=[2,3], keepdims=0>(sum) y = MatMul(pooled, w3)
    }"""
    weights = {"w0": noise(32, 3, 7, 7) / 12, "w1": noise(32, 32, 3, 3) / 17, "w2": noise(32, 1, 3, 3) / 3}
    gain = np.linspace(0.5, 4, 32, dtype=np.float32)
    return model(text, 17, gain=gain, shift=noise(32) / 4, w3=noise(32, 16) / 6, **weights)


def error(source, runner, feed):
    expected, actual = infer(OnnxRunner(source), **feed)["y"], infer(runner, **feed)["y"]
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def in_fp16(graph):
    return {entry.node: entry.reason for entry in graph.report.kept_in_fp16}


@both
def test_dense_layers_are_quantised_and_share_a_pair(graph_runner, precision):
    graph = CreateTrtGraph(mlp(), precision, data=feeds(32, 64))()
    assert_one_engine(graph)
    onnx.checker.check_model(graph.program.steps[0].model.content, full_check=True)
    assert engine_ops(graph).count("QuantizeLinear") == 2
    assert graph.report.arithmetic == precision and graph.report.precision_shares[precision] > 0.98
    assert f"in {precision}, " in repr(graph.report)
    assert 0.004 < error(mlp(), graph_runner(graph), {"x": noise(32, 64)}) < {"INT8": 0.03, "FP8": 0.07}[precision]
    assert_agrees(mlp(), graph_runner(graph), feeds(32, 64, first=7))


@both
def test_every_runner_rounds_to_the_grid(graph_runner, precision):
    peak, values = {"INT8": (127, [0.4, 2.6, -3.4, 300]), "FP8": (448, [17.5, 104, -3.3, 1000])}[precision]
    samples = np.random.default_rng(0).uniform(-peak, peak, (64, 64)).astype(np.float32)
    samples[0] = peak
    source = dense(np.eye(64, dtype=np.float32) * peak / 128)
    graph = CreateTrtGraph(source, precision, data=[{"x": samples}], calibration="max")()
    y = infer(graph_runner(graph), x=np.resize(np.float32(values), (64, 64)))["y"] * 128 / peak
    np.testing.assert_allclose(y[0, :4], {"INT8": [0, 3, -3, 127], "FP8": [18, 104, -3.25, 448]}[precision], rtol=2e-3)


@pytest.mark.gpu
@both
@pytest.mark.parametrize(("source", "shape"), [(mlp, (32, 64)), (resnet, (1, 3, 32, 32))])
def test_the_gpu_agrees_with_cpu_runner(precision, source, shape):
    from trtkit import TrtRunner

    graph, x = CreateTrtGraph(source(), precision, data=feeds(*shape))(), noise(*shape)
    exact, cpu, gpu = (infer(r, x=x)["y"] for r in (OnnxRunner(source()), CpuRunner(graph), TrtRunner(graph)))
    assert 0.5 < np.linalg.norm(gpu - exact) / np.linalg.norm(cpu - exact) < 2
    if source is mlp:  # after convolutions in FP16, the two round to different steps
        assert np.linalg.norm(gpu - cpu) < 0.7 * np.linalg.norm(cpu - exact)


@both
def test_convolutions_are_quantised_or_stay_in_fp16(graph_runner, precision):
    graph = CreateTrtGraph(resnet(), precision, data=feeds(1, 3, 32, 32))()
    assert_one_engine(graph)
    assert "SpaceToDepth" in engine_ops(graph) and "BatchNormalization" not in engine_ops(graph)
    assert not [reason for reason in in_fp16(graph).values() if "this TensorRT cannot build" not in reason]
    assert graph.report.precision_shares["FP16" if "inner" in in_fp16(graph) else precision] > 0.9
    assert sum(graph.report.precision_shares.values()) == pytest.approx(1)
    assert error(resnet(), graph_runner(graph), {"x": noise(1, 3, 32, 32)}) < 0.08


@both
def test_convert_precision_gives_valid_onnx(precision):
    converted = ConvertPrecision(resnet(), precision, data=feeds(1, 3, 32, 32))()
    onnx.checker.check_model(converted, full_check=True)
    nodes = {node.name: node for node in converted.graph.node}
    made_by = {node.output[0]: node.op_type for node in nodes.values()}
    for name in ("stem", "inner", "branch", "y"):
        assert [made_by[value] for value in nodes[name].input[:2]] == ["DequantizeLinear"] * 2
    assert (nodes["sum"].input[1] == nodes["inner"].input[0]) == (precision == "INT8")
    assert made_by[nodes["sum"].input[0]] == {"INT8": "Conv", "FP8": "Cast"}[precision]
    assert 0.001 < error(resnet(), OnnxRunner(converted), {"x": noise(1, 3, 32, 32)}) < 0.08
    graph = CreateTrtGraph(converted, precision)()
    assert_one_engine(graph)
    assert error(resnet(), CpuRunner(graph), {"x": noise(1, 3, 32, 32)}) < 0.08


@pytest.mark.parametrize("method", ["max", "percentile", "entropy", "mse"])
def test_each_method_finds_the_range(method, tmp_path):
    data = feeds(1, 64, 64, count=50)
    data[0]["x"][0, 0, 0], data[1]["x"][0, 0, :2] = 7, (np.nan, -np.inf)
    source = model("(float[1,64,64] x) => (float[1,8,64] y) { y = Conv(x, w) }", w=noise(8, 64, 1))
    converted = ConvertPrecision(source, "INT8", data=iter(data), calibration=method, save_scales=tmp_path / "s")()
    peak = json.loads((tmp_path / "s").read_text())["tensors"]["x"]["step"] * 127
    assert peak == pytest.approx(7, rel=1e-3) if method == "max" else 3 < peak < 6
    assert error(source, OnnxRunner(converted), {"x": noise(1, 64, 64, seed=5)}) < 0.02


def test_outlier_channels_are_smoothed(graph_runner):
    spread, offset = np.ones(64, np.float32), np.zeros(64, np.float32)
    spread[3], offset[9] = 40, 60
    source = dense(noise(64, 64) / (spread + offset)[:, None])
    *data, feed = [{"x": feed["x"] * spread + offset} for feed in feeds(64, 64)]
    graph = CreateTrtGraph(source, "INT8", data=data)()
    assert not in_fp16(graph) and error(source, graph_runner(graph), feed) < 0.03


@pytest.mark.parametrize(("row", "rest", "reason"), [(0, 0, "all zeros"), (-300, 1, "off by over")])
def test_a_layer_that_would_suffer_stays_in_fp16(row, rest, reason):
    x = noise(64, 64) * rest
    x[0] = row
    graph = CreateTrtGraph(dense(noise(64, 64)), "INT8", data=[{"x": x}])()
    assert reason in in_fp16(graph)["y"] and "no layer is quantised" in repr(graph.report)
    assert (graph.report.arithmetic, graph.report.precision_shares) == ("FP16", {"FP16": 1})
    assert error(dense(noise(64, 64)), CpuRunner(graph), {"x": noise(64, 64)}) < 0.002


def test_new_shapes_need_no_data(graph_runner, tmp_path):
    data = [*feeds(8, 64), *feeds(40, 64), *feeds(1, 64)]
    SaveTrtGraph(CreateTrtGraph(mlp("n"), "INT8", data=data, keep_fp16=["b"]), tmp_path / "graph")()
    graph = LoadTrtGraph(tmp_path / "graph")()
    assert in_fp16(graph) == {"b": "keep_fp16 names 'b'"}
    x = noise(100, 64)
    planned, rebuilt = (infer(graph_runner(graph), x=rows)["y"] for rows in (x[:20], x))
    assert np.abs(planned - rebuilt[:20]).mean() < 1e-3
    assert 0.004 < error(mlp("n"), graph_runner(graph), {"x": x}) < 0.03


def test_saved_scales_serve_without_data(tmp_path):
    path, x = tmp_path / "scales.json", noise(32, 64)
    first = CreateTrtGraph(mlp(), "INT8", data=feeds(32, 64), save_scales=path)()
    again = CreateTrtGraph(mlp(), "INT8", scales=path)
    assert_same(infer(CpuRunner(first), x=x), infer(CpuRunner(again), x=x))
    content = json.loads(path.read_text())
    assert content["tensors"].keys() == {"x", "hidden"}
    content["tensors"]["x"]["step"] *= 16
    path.write_text(json.dumps(content))
    assert error(mlp(), CpuRunner(again), {"x": x}) > 0.05

    def refused(match, source, precision="INT8"):
        with pytest.raises(TrtkitError, match=match):
            ConvertPrecision(source, precision, scales=path)()

    refused("weights have changed", mlp(seed=9))
    refused("another model", resnet())
    refused("for INT8, not FP8", mlp(), "FP8")
    content["tensors"]["x"]["step"] = 0
    for text, match in [(json.dumps(content), "out of range"), ('{"format": 2}', "Upgrade"), ("[", "damaged")]:
        path.write_text(text)
        refused(match, mlp())
    path.unlink()
    refused("Cannot read", mlp())


def test_bad_options_are_named():
    for options, match in [({}, "data="), ({"data": feeds(32, 64), "calibration": "best"}, "calibration must")]:
        with pytest.raises(TrtkitError, match=match):
            CreateTrtGraph(mlp(), "INT8", **options)
    with pytest.raises(TrtkitError, match="data="):
        CreateTrtGraph(lambda: mlp(), "FP8")()
    with pytest.raises(TrtkitError, match="for INT8 and FP8"):
        CreateTrtGraph(mlp(), "FP16", scales="file")


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
@pytest.mark.parametrize("zero", [np.int8(0), np.uint8(128), np.uint8(30), np.int8(-9)])
def test_a_trained_model_keeps_its_scales(graph_runner, op, zero):
    shape, kernel, axis = ((32, 32), (32, 32), 1) if op == "MatMul" else ((1, 32, 4, 4), (32, 32, 1, 1), 0)
    text = f"""(float{list(shape)} x) => (float{list(shape)} y) {{
        q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
        wq = QuantizeLinear<axis={axis}>(w, steps, zeros) wd = DequantizeLinear<axis={axis}>(wq, steps, zeros)
        y = {op}(d, wd)
    }}"""
    steps, zeros = np.linspace(0.02, 0.4, 32, dtype=np.float32), np.zeros(32, np.int8)
    source = model(text, 13, step=np.float32(0.25), zero=zero, w=noise(*kernel), steps=steps, zeros=zeros)
    graph = CreateTrtGraph(source, "INT8")()
    assert_one_engine(graph)
    if op == "MatMul":
        assert ("y" not in in_fp16(graph)) == ("QuantizeLinear" in engine_ops(graph)) == (zero in (0, 128))
    x = (noise(*shape) * 8).astype(np.float16).astype(np.float32)
    assert error(source, graph_runner(graph), {"x": x}) < 0.002


@pytest.mark.parametrize("kind", ["symmetric", "asymmetric", "quantize_and_dequantize"])
def test_tensorflow_keeps_its_scales(graph_runner, kind):
    tf = pytest.importorskip("tensorflow")
    from trtkit import LoadTfFunction, TfRunner

    def rounded(x, peak, low):
        if kind == "quantize_and_dequantize":
            return tf.quantization.quantize_and_dequantize_v2(x, -peak, peak, range_given=True)
        return tf.quantization.fake_quant_with_min_max_args(x, low, peak, narrow_range=True)

    def layer(x):
        x = rounded(x, 20.0, -3.0 if kind == "asymmetric" else -20.0)
        return {"y": tf.matmul(x, rounded(tf.constant(noise(32, 32)), 9.0, -9.0))}

    source = LoadTfFunction(tf.function(layer), [tf.TensorSpec([16, 32], name="x")])
    graph, x = CreateTrtGraph(source, "INT8")(), noise(16, 32)
    assert_one_engine(graph)
    assert ("INT8" in graph.report.precision_shares) == (kind != "asymmetric")
    expected = infer(TfRunner(source), x=x)["y"]
    assert np.linalg.norm(infer(graph_runner(graph), x=x)["y"] - expected) < 0.02 * np.linalg.norm(expected)


def test_calibration_passes_through_tensorflow_segments(graph_runner, tmp_path):
    tf = pytest.importorskip("tensorflow")
    from trtkit import LoadTfFunction, TfRunner

    def layers(x):
        hidden = tf.nn.relu(tf.matmul(tf.strings.to_number(x), noise(32, 32) / 6))
        return {"y": tf.reduce_max(tf.matmul(hidden, noise(32, 32, seed=1) / 6), axis=0)}

    source = LoadTfFunction(tf.function(layers), [tf.TensorSpec([16, 32], tf.string, name="x")])
    data = [{"x": feed["x"].astype(str)} for feed in feeds(16, 32)]
    CreateTrtGraph(source, "FP8", data=data, save_scales=tmp_path / "scales")()
    graph = CreateTrtGraph(source, "FP8", scales=tmp_path / "scales")()
    assert graph.report.precision_shares["FP8"] > 0.9
    Comparator().run([TfRunner(source), graph_runner(graph)], data).raise_if_failed()


def test_a_detector_from_tensorflow_takes_fp8(graph_runner):
    tf = pytest.importorskip("tensorflow")
    from trtkit import LoadTfFunction, TfRunner

    corners = np.arange(64, dtype=np.float32).reshape(1, 64, 1, 1) * 2 + np.float32([0, 0, 1, 1])

    def detector(x):
        features = tf.nn.conv2d(x, noise(3, 3, 16, 16) / 24, 1, "SAME")
        scores = tf.sigmoid(tf.reduce_mean(tf.reshape(features, [1, 64, 2, 8]), axis=3))
        return {"y": tf.image.combined_non_max_suppression(corners, scores, 5, 5, clip_boxes=False).nmsed_scores}

    source = LoadTfFunction(tf.function(detector), [tf.TensorSpec([1, 8, 8, 16], name="x")])
    data, x = feeds(1, 8, 8, 16), noise(1, 8, 8, 16)
    graph, converted = (loader(source, "FP8", data=data)() for loader in (CreateTrtGraph, ConvertPrecision))
    assert_one_engine(graph)
    assert graph.report.precision_shares["FP8"] > 0.9
    onnx.checker.check_model(converted, full_check=True)
    for runner in (graph_runner(graph), OnnxRunner(converted)):
        assert_same(infer(TfRunner(source), x=x), infer(runner, x=x), 0.02)
