import numpy as np
import onnx
import pytest

from tests.models import backends, convnet, infer, noise, python
from trtkit import (
    Comparator,
    ConversionError,
    CpuRunner,
    CreateTrtGraph,
    FileError,
    LoadFrozenGraph,
    LoadOnnx,
    OnnxFromTf,
    OnnxRunner,
    OptionError,
    TensorSpec,
    TfRunner,
)

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


def graph_def(build):
    with tf.Graph().as_default() as graph:
        build()
    return graph.as_graph_def()


def detector_like():
    image = v1.placeholder(tf.uint8, (None, None, None, 3), name="image_tensor")
    v1.placeholder(tf.float32, name="labels")
    with tf.name_scope("backbone"), tf.device("/GPU:3"):
        x = tf.nn.conv2d(tf.cast(image, tf.float32) / 255, noise(3, 3, 3, 8), 2, "SAME", name="conv")
        x = tf.nn.relu(tf.nn.bias_add(x, noise(8)) * noise(8, seed=1) + noise(8, seed=2), name="relu")
    features = tf.reduce_mean(x, (1, 2), name="features") * v1.placeholder_with_default(2.0, (), name="gain")
    logits = tf.matmul(features, noise(8, 6), name="head")
    tf.nn.sigmoid(tf.nn.tanh(logits) - 0.5, name="scores")
    tf.math.top_k(logits, 2, name="best")
    v1.summary.histogram("summary", logits)
    tf.constant(1, name="version")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("frozen") / "frozen_inference_graph.pb"
    path.write_bytes(graph_def(detector_like).SerializeToString())
    return path


def agree(graph, converted, *shapes):
    feeds = [{"image_tensor": np.random.default_rng(0).integers(0, 256, shape, np.uint8)} for shape in shapes]
    Comparator().run([TfRunner(graph), CpuRunner(converted)], feeds or None).raise_if_failed()


def test_it_converts_with_no_other_argument(path, caplog):
    graph = LoadFrozenGraph(path)
    converted = CreateTrtGraph(graph, precision="FP16")
    assert graph().inputs == {"image_tensor": TensorSpec(np.uint8, (None, None, None, 3))}
    assert list(graph().outputs) == list(converted().outputs) == ["scores", "best", "best:1"]
    assert (converted().report.engines, converted().report.fallbacks) == (1, ())
    agree(graph, converted, (1, 480, 640, 3), (1, 33, 57, 3))
    assert "Building" not in caplog.text


@pytest.mark.parametrize(
    "encode", [str.encode, lambda text: f"# note\n{text}".replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_text_gives_the_same_graph(path, tmp_path, encode):
    (tmp_path / "graph.pb").write_bytes(encode(str(graph_def(detector_like))))
    assert LoadFrozenGraph(tmp_path / "graph.pb")().graph_def == LoadFrozenGraph(path)().graph_def


def test_inputs_and_outputs_cut_the_graph(path):
    graph = LoadFrozenGraph(path, inputs=["features:0", "gain"], outputs="head")
    for runner in (TfRunner(graph), OnnxRunner(graph), CpuRunner(CreateTrtGraph(graph))):
        outputs = infer(runner, features=noise(1, 8), gain=3.0)
        np.testing.assert_allclose(outputs["head"], noise(1, 8) * 3 @ noise(8, 6), rtol=1e-5)


def test_the_loose_ends_of_tf1_control_flow_are_not_outputs():
    def build():
        x = v1.placeholder(tf.float32, (), name="x")
        _, doubled = tf.while_loop(lambda i, v: v < 9, lambda i, v: (i + 1, v * 2), (0, x))
        tf.identity(tf.cond(x > 2, lambda: doubled + 1, lambda: -doubled), name="y")

    v1.disable_control_flow_v2()
    try:
        graph = LoadFrozenGraph(graph_def(build))
    finally:
        v1.enable_control_flow_v2()
    assert infer(TfRunner(graph), x=3.0) == {"y": 13}


def test_one_output_of_a_node_can_be_fed():
    def build():
        first, second = tf.split(v1.placeholder(tf.float32, (2,), name="x"), 2, name="split")
        tf.subtract(first, second, name="y")

    graph = LoadFrozenGraph(graph_def(build), inputs=["x", "split:0"])
    assert infer(OnnxRunner(graph), x=[1.0, 2.0], split=[10.0])["y"] == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["score"]}, "Did you mean 'scores'"),
        ({"outputs": ["best:2"]}, "Did you mean 'best:1'"),
        ({"inputs": ["image"]}, "Did you mean 'image_tensor'"),
        ({"inputs": ["labels"], "outputs": ["scores"]}, "also depend on 'image_tensor'"),
    ],
)
def test_wrong_names(path, options, message):
    with pytest.raises(OptionError, match=message):
        LoadFrozenGraph(path, **options)()


def test_wrong_files(path, tmp_path):
    text = str(graph_def(detector_like))
    cases = [
        (path.read_bytes()[:-200], "truncated"),
        (text[: text.index("tensor_content")].encode(), "truncated"),
        (text.encode("utf-16"), "UTF-16"),
        (b"", "empty"),
        (convnet().SerializeToString(), "LoadOnnx"),
    ]
    for content, message in cases:
        (tmp_path / "bad.pb").write_bytes(content)
        with pytest.raises(FileError, match=message):
            LoadFrozenGraph(tmp_path / "bad.pb")()
    with pytest.raises(FileError, match="LoadFrozenGraph"):
        LoadOnnx(path)()


@pytest.mark.parametrize(
    ("pattern", "outside"),
    [
        ("Conv2D", {("backbone/conv", "Conv2D")}),
        ("Relu", {("backbone/relu", "Relu")}),
        ("MatMul", {("head", "MatMul")}),
        ("TopKV2", {("best", "TopKV2")}),
        ("*/relu", {("backbone/relu", "Relu")}),
    ],
)
def test_exclude_speaks_tensorflow(path, pattern, outside):
    converted = CreateTrtGraph(LoadFrozenGraph(path), exclude=[pattern], minimum_segment_size=1)()
    assert {(fallback.node, fallback.op) for fallback in converted.report.fallbacks} == outside
    agree(LoadFrozenGraph(path), converted, (1, 40, 50, 3))


def test_exclude_takes_a_scope(path):
    converted = CreateTrtGraph(LoadFrozenGraph(path), exclude=["backbone"])()
    assert backends(converted) == ["onnxruntime", "tensorrt"]
    assert all(fallback.node.startswith("backbone/") for fallback in converted.report.fallbacks)


def test_an_input_of_unknown_rank_needs_a_shape():
    graph = LoadFrozenGraph(graph_def(lambda: tf.nn.relu(v1.placeholder(tf.float32, name="x"), name="y")))
    with pytest.raises(ConversionError, match="input_shapes"):
        CreateTrtGraph(graph)()
    assert infer(OnnxRunner(OnnxFromTf(graph, ranks={"x": 1})), x=[-1.0, 2.0])["y"].tolist() == [0, 2]
    for options in ({"input_shapes": {"x": (2, 3)}}, {"data": [{"x": noise(2, 3)}]}):
        assert Comparator().run([TfRunner(graph), CpuRunner(CreateTrtGraph(graph, **options))])


def test_a_graph_with_variables_is_refused():
    with pytest.raises(ConversionError, match=r"not frozen.*'w'"):
        LoadFrozenGraph(graph_def(lambda: v1.placeholder(tf.float32) * v1.Variable(1.0, name="w")))()


def test_an_op_that_onnx_lacks_is_named():
    graph = LoadFrozenGraph(graph_def(lambda: tf.math.bessel_i0e(v1.placeholder(tf.float32, (2,)), name="b")))
    with pytest.raises(ConversionError, match="BesselI0e"):
        OnnxFromTf(graph)()


def test_the_export_is_valid_and_leaves_its_source(path):
    graph = LoadFrozenGraph(path)()
    before = graph.graph_def.SerializeToString(deterministic=True)
    exported = OnnxFromTf(graph)()
    onnx.checker.check_model(exported, full_check=True)
    assert [value.name for value in (*exported.graph.input, *exported.graph.output)] == [*graph.inputs, *graph.outputs]
    assert graph.graph_def.SerializeToString(deterministic=True) == before


def test_tensorflow_opens_no_device_of_its_own_choosing(path):
    """Its eager context and its default sessions would each open every GPU."""
    code = """
        import sys
        from tensorflow.python.client import session
        from tensorflow.python.eager import context
        from trtkit import *
        gpus, start = [], session.BaseSession.__init__
        def recorded(self, target="", graph=None, config=None):
            gpus.append(config and dict(config.device_count).get("GPU"))
            start(self, target, graph, config)
        session.BaseSession.__init__ = recorded
        graph = LoadFrozenGraph(sys.argv[1])
        assert Comparator().run([TfRunner(graph), OnnxRunner(graph)])
        print(set(gpus), context.context()._initialized)
    """
    assert python(code, path) == "{0} False"


def test_an_output_that_tensorflow_would_fuse_away_is_given():
    def swish():
        x = v1.placeholder(tf.float32, (1, 3, 3, 2), "x")
        y = tf.nn.bias_add(tf.nn.conv2d(x, np.ones((1, 1, 2, 2), np.float32), 1, "SAME"), [1.0, 2.0])
        gate = tf.sigmoid(y, name="gate")
        tf.multiply(y, gate, name="out")

    runner = TfRunner(LoadFrozenGraph(graph_def(swish), outputs=["gate", "out"]))
    results = infer(runner, x=np.zeros((1, 3, 3, 2), np.float32))
    np.testing.assert_allclose(results["out"], results["gate"] * [1, 2], rtol=1e-6)
