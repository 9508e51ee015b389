import pickle

import numpy as np
import pytest

from benchmarks.networks import photographs, seeded_classifier
from tests.models import infer, noise
from trtkit import (
    Comparator,
    ConversionError,
    CpuRunner,
    CreateTrtGraph,
    FileError,
    FunctionRunner,
    LoadKeras,
    LoadSavedModel,
    LoadTfFunction,
    OnnxRunner,
    TfRunner,
)

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")
layers = keras.layers


def small():
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(8, "relu", name="dense"), layers.Dropout(0.5), layers.Dense(8, "tanh", name="dense_1")]
    return keras.Sequential([keras.Input((4,), name="features"), *hidden, layers.Dense(3, name="logits")])


def assert_matches(model, graph):
    x = noise(1, 4)
    np.testing.assert_allclose(infer(CpuRunner(graph), features=x)["logits"], model(x), atol=1e-5)


def test_resnet50_is_one_fp16_engine_and_a_planted_fault_is_caught():
    model = seeded_classifier("ResNet50", size=64)
    feeds = [{"image": image[None]} for image in photographs(3, 64, seed=1)]
    logits = [np.asarray(model([feed["image"]])) for feed in feeds]
    assert np.abs(logits[0] - logits[1]).mean() > 0.1 * np.abs(logits[0]).mean()

    graph = LoadKeras(model)
    converted = CreateTrtGraph(graph, precision="FP16")()
    assert (converted.report.engines, converted.report.fallbacks, converted.report.kept_in_fp32) == (1, (), ())
    live = FunctionRunner(lambda feed: {"predictions": model([feed["image"]])})
    with CpuRunner(converted) as runner:
        Comparator().run([live, TfRunner(graph), runner], feeds).raise_if_failed()
        kernel = model.get_layer("conv3_block2_2_conv").kernel
        kernel.assign(kernel.numpy().transpose(1, 0, 2, 3))
        assert len(Comparator().run([live, runner], feeds).failures) == len(feeds)


def test_a_chain_follows_training_and_otherwise_runs_once():
    model = small()
    model.compile("sgd", "mse")
    chain = CreateTrtGraph(LoadKeras(model))
    for _ in range(2):
        before, weights = chain(), model.get_weights()
        model.evaluate(noise(8, 4), noise(8, 3), verbose=0)
        assert chain() is before
        np.testing.assert_equal(model.get_weights(), weights)
        model.fit(noise(8, 4), noise(8, 3), verbose=0)
        assert chain() is not before
        assert_matches(model, chain)


def test_a_model_is_a_value_wherever_it_comes():
    model = small()
    for source in (model, lambda: model, LoadKeras(lambda: model), pickle.loads(pickle.dumps(LoadKeras(model)))):
        assert_matches(model, CreateTrtGraph(source))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_files(tmp_path, name):
    small().save(tmp_path / name)
    assert_matches(small(), CreateTrtGraph(LoadKeras(tmp_path / name)))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:3000])
    with pytest.raises(FileError, match="truncated"):
        LoadKeras(tmp_path / name)()
    with pytest.raises(FileError, match="does not exist"):
        LoadKeras(tmp_path / f"other_{name}")()


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_code_in_a_file_is_not_run(tmp_path, name):
    keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: x * 2)]).save(tmp_path / name)
    with pytest.raises(FileError, match="If you trust the file"):
        LoadKeras(tmp_path / name)()


def test_an_exported_model(tmp_path):
    small().export(tmp_path, verbose=False)
    x = noise(2, 4)
    np.testing.assert_allclose(
        infer(OnnxRunner(LoadSavedModel(tmp_path)), features=x)["output_0"], small()(x), atol=1e-5
    )


@pytest.mark.parametrize("as_dict", [False, True])
def test_several_inputs_and_outputs_keep_their_names(as_dict):
    z, a = keras.Input((2,), name="z"), keras.Input((2,), name="a")
    difference, total = layers.Subtract(name="minus")([z, a]), layers.Add(name="add")([z, a])
    ends = ({"z": z, "a": a}, {"minus": difference, "add": total}) if as_dict else ([z, a], [difference, total])
    outputs = infer(OnnxRunner(keras.Model(*ends)), z=[[5.0, 5.0]], a=[[1.0, 2.0]])
    assert {name: array.tolist() for name, array in outputs.items()} == {"minus": [[4, 3]], "add": [[6, 7]]}


def test_a_subclassed_model_needs_a_signature_until_it_has_been_called():
    class Doubler(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(2)

        def call(self, x):
            return {"twice": self.dense(x) * 2}

    model, x = Doubler(), noise(1, 3)
    with pytest.raises(ConversionError, match="input_signature"):
        LoadKeras(model)()
    stated = infer(TfRunner(LoadKeras(model, input_signature=[tf.TensorSpec((None, 3), name="x")])), x=x)
    np.testing.assert_allclose(stated["twice"], model(x)["twice"], rtol=1e-5)
    np.testing.assert_allclose(infer(TfRunner(model), input_0=x)["twice"], stated["twice"], rtol=1e-5)


def test_exclude_takes_layer_names():
    converted = CreateTrtGraph(small(), exclude=["dense_1"], minimum_segment_size=1)()
    assert [(fallback.node, fallback.op) for fallback in converted.report.fallbacks] == [("dense_1", "Dense")]
    assert [segment.backend for segment in converted.report.segments] == ["tensorrt", "onnxruntime", "tensorrt"]


def test_a_tf_function_follows_its_variables():
    gain = tf.Variable(2.0)
    runner = OnnxRunner(LoadTfFunction(tf.function(lambda x: x * gain), [tf.TensorSpec((1,))]))
    assert infer(runner, x=[1.0])["output_0"] == 2
    gain.assign(3.0)
    assert infer(runner, x=[1.0])["output_0"] == 3


class Scale(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="random_normal")

    def call(self, x):
        return x * self.gain


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_custom_layers_in_a_file(tmp_path, name):
    model = keras.Sequential([keras.Input((4,), name="features"), Scale(name="logits")])
    model.save(tmp_path / name)
    with pytest.raises(FileError, match="custom_objects="):
        LoadKeras(tmp_path / name)()
    graph = LoadKeras(tmp_path / name, custom_objects={"Scale": Scale})
    np.testing.assert_equal(infer(TfRunner(graph), features=noise(1, 4))["logits"], model(noise(1, 4)).numpy())


def test_options_that_only_keras_2_wrote(tmp_path):
    import h5py

    model = keras.Sequential([keras.Input((5, 4), name="x"), layers.DepthwiseConv1D(2), layers.LSTM(2, name="y")])
    model.save(path := tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        config = file.attrs["model_config"].replace('"unroll"', '"time_major": false, "unroll"')
        file.attrs["model_config"] = config.replace('"depth_multiplier"', '"groups": 1, "depth_multiplier"')
    np.testing.assert_allclose(
        infer(TfRunner(LoadKeras(path)), x=noise(1, 5, 4))["y"], model(noise(1, 5, 4)), atol=1e-6
    )
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = config.replace('"time_major": false', '"time_major": true')
    with pytest.raises(FileError, match="tf_keras"):
        LoadKeras(path)()


def test_nested_inputs_and_outputs():
    a, b, c = (keras.Input((2,), name=name) for name in "abc")
    model = keras.Model({"pair": [a, b], "c": c}, {"sums": (a + b, a + c), "more": {"last": b - c}})
    outputs = infer(OnnxRunner(model), **{"pair/0": [[1.0, 2.0]], "pair/1": [[10.0, 20.0]], "c": [[5.0, 5.0]]})
    expected = {"more/last": [[5, 15]], "sums/0": [[11, 22]], "sums/1": [[6, 7]]}
    assert {name: array.tolist() for name, array in outputs.items()} == expected


@pytest.mark.parametrize(
    ("apply", "tolerance"),
    [
        (lambda x: layers.LSTM(8, dropout=0.5)(x), 1e-5),
        (lambda x: layers.Bidirectional(layers.GRU(8, return_sequences=True))(x), 1e-5),
        (lambda x: layers.MultiHeadAttention(2, 4, dropout=0.5)(x, x, use_causal_mask=True), 1e-5),
        (lambda x: layers.Dense(3, dtype="mixed_float16")(x), 1e-2),
        (lambda x: layers.BatchNormalization()(x, training=True), 1e-5),
    ],
    ids=["lstm", "bidirectional", "attention", "mixed", "batch_statistics"],
)
def test_layers(apply, tolerance):
    x, feed = keras.Input((5, 4), name="x"), noise(1, 5, 4)
    model = keras.Model(x, {"y": apply(x)})
    graph = LoadKeras(model)()
    for runner in (TfRunner(graph), CpuRunner(CreateTrtGraph(graph))):
        np.testing.assert_allclose(infer(runner, x=feed)["y"], model(feed)["y"], atol=tolerance)


def test_state_between_calls_is_refused():
    with pytest.raises(ConversionError, match="stateful=False"):
        LoadKeras(keras.Sequential([keras.Input(batch_shape=(1, 2, 3)), layers.GRU(2, stateful=True)]))()
    total = tf.Variable(0.0)
    with pytest.raises(ConversionError, match="keeps state"):
        LoadTfFunction(tf.function(lambda x: total.assign_add(x)), [tf.TensorSpec(())])()
    assert total.numpy() == 0
