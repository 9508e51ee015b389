"""What holds of all six loaders."""

import pickle

import numpy as np
import onnx
import pytest

import trtkit
from tests.models import assert_same, convnet, infer, model, noise, python
from tests.surgery.checks import assert_equivalent, names, shapes
from trtkit import (
    EditGraph,
    ExtractSubgraph,
    FoldConstants,
    InferShapes,
    LoadOnnx,
    MarkOutputs,
    OnnxRunner,
    OptionError,
    SaveOnnx,
    SetInputShapes,
    ShapeError,
)
from trtkit.onnx import external, io, packing


def rename_weights(copy):
    for value in list(copy.graph.initializers.values()):
        value.name += "_renamed"


CALLS = [
    "FoldConstants(source)",
    "InferShapes(source)",
    "SetInputShapes(source, {'x': (2, 200)})",
    "MarkOutputs(source, ['y:0'])",
    "ExtractSubgraph(source, inputs='x', outputs=['y'])",
    "EditGraph(source, rename_weights)",
]
FEED = {"x": noise(2, 200)}


def layers():
    text = "(float[N,200] x) => (float[N,201] y) { t = Transpose(a) m = MatMul(x, t) y = Gemm(m, b, c) }"
    return model(text, a=noise(131, 200) / 9, b=noise(131, 201) / 9, c=noise(201))


def make(call, source):
    return eval(call, globals(), {"source": source})


@pytest.mark.parametrize("call", CALLS)
def test_the_rules_of_loaders(call, tmp_path):
    loader = make(call, source := LoadOnnx(tmp_path / "model.onnx"))
    assert repr(loader) == call.replace("source", repr(source))
    (unsorted := layers()).graph.node.reverse()
    unsorted.doc_string, unsorted.producer_name = "notes", "exporter"
    onnx.save(unsorted, tmp_path / "model.onnx")
    assert_equivalent(layers(), loader(), FEED)
    assert loader() is loader() and source() == unsorted
    assert (loader().doc_string, loader().producer_name) == ("notes", "exporter")
    assert pickle.loads(pickle.dumps(loader))() == loader()


@pytest.mark.parametrize("call", CALLS)
def test_weights_too_large_for_a_protobuf_stay_in_their_file(call, tmp_path, monkeypatch):
    for module, name in ((external, "MOST_INLINE"), (io, "MOST_INLINE"), (packing, "_MOST_COPIED")):
        monkeypatch.setattr(module, name, 150_000)
    SaveOnnx(layers(), tmp_path / "model.onnx")()
    loader = make(call, LoadOnnx(tmp_path / "model.onnx"))
    assert loader().ByteSize() < 110_000
    SaveOnnx(loader, tmp_path / "changed.onnx")()
    for result in (loader, LoadOnnx(tmp_path / "changed.onnx")):
        assert_same(infer(OnnxRunner(layers()), **FEED), infer(OnnxRunner(result), **FEED), 1e-5)
    small = ExtractSubgraph(LoadOnnx(tmp_path / "model.onnx"), outputs="m")()
    assert not any(map(external.is_external, small.graph.initializer))


def test_making_them_imports_no_framework():
    code = f"""
        import sys
        from trtkit import *
        source, rename_weights = LoadOnnx("absent.onnx"), print
        {", ".join(CALLS)}
        print(sorted({{"onnx", "onnx_ir", "onnxruntime", "tensorflow"}} & set(sys.modules)))
    """
    assert python(code) == "[]"


@pytest.mark.parametrize(
    "call",
    [
        "InferShapes('model.onnx')",
        "FoldConstants(source, max_growth=-1)",
        *(f"SetInputShapes(source, {bad})" for bad in ("{}", "(1, 3)", "{'x': 3}", "{'x': '1x3'}", "{'x': (1.5, -2)}")),
        *(f"MarkOutputs(source, {bad})" for bad in ("None", "[]", "[3]", "'y', all=True", "'y', replace='no'")),
        "ExtractSubgraph(source, inputs=[])",
        "EditGraph(source, None)",
        "EditGraph(source, lambda: None)",
    ],
)
def test_bad_options_raise_at_once(call):
    with pytest.raises(OptionError):
        make(call, convnet())


@pytest.fixture(scope="module")
def keras_graph():
    keras = pytest.importorskip("keras")
    pytest.importorskip("tensorflow")
    image = keras.Input((8, 8, 3), batch_size=1, name="image")
    first = keras.layers.Conv2D(4, 3, activation="relu", name="first")(image)
    second = keras.layers.Conv2D(5, 3, name="second")(first)
    scores = keras.layers.Dense(2, name="scores")(keras.layers.Flatten()(second))
    return trtkit.LoadKeras(keras.Model(image, scores))(), keras.Model(image, [first, scores])


def test_a_tensorflow_model_is_cut_in_its_own_names_and_layout(keras_graph):
    (graph, reference), image = keras_graph, noise(1, 8, 8, 3)
    before = graph.graph_def.SerializeToString(deterministic=True)
    expected = dict(zip(["first", "scores"], map(np.asarray, reference(image)), strict=True))
    assert_same(expected, infer(OnnxRunner(MarkOutputs(graph, "first:0")), image=image), 1e-5)
    head, tail = ExtractSubgraph(graph, outputs="first"), ExtractSubgraph(graph, inputs="first")
    results = infer(OnnxRunner(tail), **infer(OnnxRunner(head), image=image))
    assert_same({"scores": expected["scores"]}, results, 1e-5)
    every = infer(OnnxRunner(MarkOutputs(graph, all=True)), image=image)
    assert {array.shape for array in every.values() if array.ndim == 4} == {(1, 6, 6, 4), (1, 4, 4, 5)}
    for loader in (FoldConstants(graph), InferShapes(graph), EditGraph(graph, rename_weights)):
        assert names(loader().graph.output) == ["scores"]
    assert graph.graph_def.SerializeToString(deterministic=True) == before


def test_a_tensorflow_model_takes_new_shapes_before_its_export():
    tf = pytest.importorskip("tensorflow")
    function = tf.function(lambda x, w: {"y": tf.nn.relu(x) @ w})
    graph = trtkit.LoadTfFunction(function, [tf.TensorSpec(None, name="x"), tf.TensorSpec((3, 2), name="w")])
    assert shapes(SetInputShapes(graph, {"x": ("batch", 3)})())["y"] == ["batch", 2]
    with pytest.raises(ShapeError, match="cannot take"):
        SetInputShapes(graph, {"x": (1, 4)})()
    with pytest.raises(OptionError, match="also depend on 'w'"):
        ExtractSubgraph(graph, inputs="x")()
