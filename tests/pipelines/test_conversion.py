import json

import numpy as np
import pytest

from tests.models import convnet, noise
from trtkit import (
    Comparator,
    ComparisonError,
    CpuRunner,
    CreateTrtGraph,
    LoadTrtGraph,
    OptionError,
    TfRunner,
    Tolerance,
    TrtkitError,
    assert_converts,
    check_conversion,
    keras_callback,
)

X = noise(16, 4)


def test_one_line_converts_and_checks(graph_runner):
    feeds = ({"image": noise(1, 3, side, side)} for side in (8, 12))
    result = check_conversion(convnet("N,3,H,W"), feeds, precision="FP16", runner=graph_runner, on_new_shape="error")
    assert (bool(result), result.iterations, result.runners) == (True, 2, ["OnnxRunner", graph_runner.__name__])
    with pytest.raises(AssertionError, match="would pass"):
        assert_converts(convnet(), precision="FP16", validators=[Tolerance(atol=1e-9)])
    with pytest.raises(OptionError, match="Did you mean 'precision'"):
        assert_converts(convnet(), precison="FP16")


@pytest.fixture
def keras():
    return pytest.importorskip("keras")


def trainable(keras, *layers):
    model = keras.Sequential(
        [keras.Input((4,), name="x"), keras.layers.Dense(8), *layers, keras.layers.Dense(2, name="y")]
    )
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model


def test_the_callback_checks_and_saves_the_weights_of_each_epoch(keras, tmp_path):
    class Restore(keras.callbacks.Callback):
        def on_train_end(self, logs=None):
            self.model.set_weights([weight * 2 for weight in self.model.get_weights()])

    model = trainable(keras, keras.layers.Dropout(0.5))
    callback = keras_callback(
        X, every=2, precision="FP16", save_to=tmp_path / "{epoch}.trtkit", report_to=tmp_path / "r.json"
    )
    model.fit(X, X[:, :2], epochs=4, verbose=0, callbacks=[Restore(), callback])
    assert list(callback.comparisons) == [2, 4] and all(callback.comparisons.values())
    assert json.loads((tmp_path / "r.json").read_text())["passed"]
    for epoch in (2, 4):
        with CpuRunner(LoadTrtGraph(tmp_path / f"{epoch}.trtkit")) as runner:
            assert np.allclose(runner.infer({"x": X})["y"], model(X), atol=0.02) == (epoch == 4)


def test_a_failed_check_stops_training_and_saves_nothing(keras, tmp_path, capsys):
    options = {"precision": "FP16", "validators": [Tolerance(atol=0)], "save_to": tmp_path / "model"}
    with pytest.raises(ComparisonError):
        trainable(keras).fit(X, X[:, :2], epochs=9, verbose=0, callbacks=[keras_callback(**options)])
    callback = keras_callback(stop_on_failure=False, **options)
    trainable(keras).fit(X, X[:, :2], verbose=0, callbacks=[callback])
    assert capsys.readouterr().out.count("Epoch 1: FAILED") == 1
    assert not list(tmp_path.iterdir())
    with pytest.raises(OptionError, match=r"\.html"):
        keras_callback(report_to="report.txt")


def test_a_live_model_with_a_custom_layer_can_be_isolated(keras):
    class Twice(keras.Layer):
        def call(self, x):
            return 2 * x

    model = trainable(keras, Twice())
    assert Comparator().run([TfRunner(model), CpuRunner(CreateTrtGraph(model))], isolate=True)


@pytest.mark.parametrize("as_dataset", [False, True])
def test_the_callback_takes_data_as_fit_does(keras, as_dataset, tmp_path):
    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(4)

        def call(self, inputs):
            return self.dense(inputs[0]) + inputs[1]

    x, model = np.tile(X, (3, 1)).astype(float), Pair()
    data = ((x, -x), x)
    if as_dataset:
        data = pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices(data).batch(32)
    callback = keras_callback(data, report_to=tmp_path / "{epoch:02d}.xml")
    model.compile("sgd", "mse")
    model.fit(*([data] if as_dataset else data), verbose=0, callbacks=[callback])
    assert (bool(callback.comparisons[1]), callback.comparisons[1].iterations) == (True, 2)
    assert (tmp_path / "01.xml").exists()


def test_bad_data_stops_the_callback_before_the_first_epoch(keras):
    model = trainable(keras)
    with pytest.raises(TrtkitError, match="missing"):
        model.fit(X, X[:, :2], verbose=0, callbacks=[keras_callback("missing.npz")])
    assert model.optimizer.iterations.numpy() == 0
