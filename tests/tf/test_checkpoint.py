import numpy as np
import pytest

from tests.models import infer, noise
from trtkit import (
    ConversionError,
    FileError,
    LoadCheckpoint,
    LoadFrozenGraph,
    LoadKeras,
    LoadOnnx,
    LoadSavedModel,
    LoadTfFunction,
    OnnxRunner,
    OptionError,
    SaveGraph,
    TfRunner,
)

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")
v1 = tf.compat.v1
X = noise(2, 4)


def train_tf1(folder, *, resource=True):
    with tf.Graph().as_default(), v1.Session() as session:
        x, labels = v1.placeholder(tf.float32, (None, 4), "x"), v1.placeholder(tf.int32, (None,), "labels")
        keep = v1.placeholder(tf.float32, name="keep_prob")
        logits = v1.nn.dropout(x, keep_prob=keep) @ v1.get_variable("w", (4, 3), use_resource=resource)
        y = tf.nn.softmax(logits, name="y")
        step = v1.train.AdamOptimizer(0.1).minimize(v1.losses.sparse_softmax_cross_entropy(labels, logits))
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver()
        for index in range(2):
            session.run(step, {x: X, labels: [0, 2], keep: 0.9})
            saver.save(session, str(folder / "model.ckpt"), index)
        return session.run(y, {x: X, keep: 1})


@pytest.mark.parametrize("optimizer", ["AdamOptimizer", "GradientDescentOptimizer"])
def test_an_optimizers_gradients_are_not_outputs(tmp_path, optimizer):
    with tf.Graph().as_default(), v1.Session() as session:
        x, labels = v1.placeholder(tf.float32, (None, 4), "x"), v1.placeholder(tf.int32, (None,), "labels")
        keep = v1.placeholder(tf.float32, (), "keep_prob")
        logits = v1.nn.dropout(x @ v1.get_variable("u", (4, 6)), keep_prob=keep) @ v1.get_variable("w", (6, 3))
        y = tf.nn.softmax(logits, name="y")
        getattr(v1.train, optimizer)(0.1).minimize(v1.losses.sparse_softmax_cross_entropy(labels, logits))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
        expected = session.run(y, {x: X, keep: 1})
    results = infer(TfRunner(LoadCheckpoint(tmp_path)), x=X)
    assert list(results) == ["y"]
    np.testing.assert_allclose(results["y"], expected, atol=1e-6)


def test_any_loss_that_an_optimizer_minimizes_is_not_an_output(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, target = v1.placeholder(tf.float32, (None, 4), "x"), v1.placeholder(tf.float32, (None, 3), "target")
        prediction = x @ v1.get_variable("w", (4, 3))
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(v1.losses.mean_squared_error(target, prediction))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "only_loss"))
        expected = session.run(tf.identity(prediction, "y"), {x: X})
        v1.train.Saver().save(session, str(tmp_path / "both"))
    with pytest.raises(ConversionError, match=r"for training.*outputs="):
        LoadCheckpoint(tmp_path / "only_loss")()
    results = infer(TfRunner(LoadCheckpoint(tmp_path / "both")), x=X)
    assert list(results) == ["y"]
    np.testing.assert_allclose(results["y"], expected, atol=1e-6)


def test_a_gradient_that_no_optimizer_applies_is_an_output():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, X.shape, "x")
        (saliency,) = tf.gradients(tf.sin(x), x)
    np.testing.assert_allclose(infer(TfRunner(graph.as_graph_def()), x=X)[saliency.op.name], np.cos(X), atol=1e-6)


@pytest.mark.parametrize("resource", [False, True])
def test_tf1_has_its_trained_values(tmp_path, resource):
    expected = train_tf1(tmp_path / "old", resource=resource)
    folder = (tmp_path / "old").rename(tmp_path / "moved")
    for name in ("", "checkpoint", "model.ckpt-1", "model.ckpt-1.meta", "model.ckpt-1.data-00000-of-00001"):
        np.testing.assert_allclose(infer(TfRunner(LoadCheckpoint(folder / name, outputs="y")), x=X)["y"], expected)
    np.testing.assert_allclose(infer(OnnxRunner(LoadCheckpoint(folder)), x=X)["y"], expected, atol=1e-6)
    with pytest.raises(FileError, match="LoadCheckpoint"):
        LoadFrozenGraph(folder / "model.ckpt-1.meta")()
    (folder / "model.ckpt-1.data-00000-of-00001").write_bytes(b"")
    with pytest.raises(FileError, match="truncated"):
        LoadCheckpoint(folder, outputs="y")()


def make(seed=0, depth=1):
    keras.utils.set_random_seed(seed)
    scale, hidden = keras.layers.Normalization(), [keras.layers.Dense(4) for _ in range(depth - 1)]
    model = keras.Sequential([keras.Input((4,), name="x"), scale, keras.layers.Dense(4, name="y"), *hidden])
    scale.adapt(noise(8, 4, seed=seed))
    return model


@pytest.mark.parametrize("name", ["ckpt", "model.weights.h5", "model.keras", "model.h5"])
def test_a_keras_model_gets_the_values_and_keeps_its_own(tmp_path, name):
    trained, model, deeper, path = make(1), make(2), make(2, depth=2), tmp_path / name
    if name == "ckpt":
        tf.train.Checkpoint(net=trained, step=tf.Variable(1)).write(str(path))
    else:
        (trained.save_weights if "weights" in name else trained.save)(path)
    before = model(X), deeper(X)
    for source in (model, make):
        np.testing.assert_allclose(infer(TfRunner(LoadCheckpoint(path, model=source)), x=X)["y"], trained(X), atol=1e-6)
    with pytest.raises(FileError, match="Pass the model that saved it"):
        LoadCheckpoint(path, model=deeper)()
    np.testing.assert_equal([model(X).numpy(), deeper(X).numpy()], [value.numpy() for value in before])


class Affine(tf.Module):
    def __init__(self, gain=0.0):
        self.gain = tf.Variable(gain)
        self.shifts = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
        self.shifts.insert(np.int64([1]), [gain * 10])

    def __call__(self, x):
        return {"y": x * self.gain + self.shifts.lookup(tf.cast(x, tf.int64)), "other": x}


def test_a_module_among_several(tmp_path):
    tf.train.Checkpoint(model=Affine(2.0), ema=Affine(3.0)).save(str(tmp_path / "ckpt"))
    options = {"model": Affine(), "input_signature": [tf.TensorSpec(())], "outputs": "y"}
    with pytest.raises(OptionError, match="root="):
        LoadCheckpoint(tmp_path, **options)()
    with pytest.raises(OptionError, match="model="):
        LoadCheckpoint(tmp_path)()
    assert infer(TfRunner(LoadCheckpoint(tmp_path, root="ema", **options)), x=1.0) == {"y": 33}
    assert options["model"](1.0)["y"] == 0


def test_no_loader_changes_tensorflow(tmp_path):
    model = make()
    train_tf1(tmp_path / "tf1")
    model.save(tmp_path / "m.keras")
    model.export(tmp_path / "saved", verbose=False)
    tf.train.Checkpoint(model).write(str(tmp_path / "tf2"))

    def loaders():
        yield SaveGraph(LoadKeras(model), tmp_path / "g.pb", tmp_path / "board")
        yield from (LoadFrozenGraph(tmp_path / "g.pb"), LoadSavedModel(tmp_path / "saved"))
        yield from (LoadCheckpoint(tmp_path / "tf1", outputs="y"), LoadCheckpoint(tmp_path / "tf2", model=model))
        yield from (
            LoadKeras(tmp_path / "m.keras"),
            LoadTfFunction(tf.function(lambda x: model(x)), [tf.TensorSpec((1, 4))]),
        )

    def state():
        graph = v1.get_default_graph()
        modes = tf.executing_eagerly(), v1.control_flow_v2_enabled(), tf.config.get_soft_device_placement()
        return graph, graph.version, v1.get_default_session(), modes, [w.tolist() for w in weights()]

    def weights():
        with eager_mode():
            return model.get_weights()

    from tensorflow.python.eager.context import eager_mode

    for scope in (eager_mode, tf.Graph().as_default):
        with scope():
            before = state()
            for loader in loaders():
                loader()
                assert state() == before, loader


def test_a_saved_graph_has_the_users_names(tmp_path):
    function = tf.function(lambda x, mul, unused: {"x": x * mul, "add": x + 1, "two words": x - 1, "mul_1": mul})
    source = LoadTfFunction(function, [tf.TensorSpec(())] * 3)
    assert SaveGraph(source, path=tmp_path / "g.pb", tensorboard_dir=tmp_path / "board")() is source()
    loaded, feed = LoadFrozenGraph(tmp_path / "g.pb")(), {"x": 2.0, "mul": 5.0, "unused": 0.0}
    assert (list(loaded.inputs), list(loaded.outputs)) == (list(source().inputs), list(source().outputs))
    assert infer(TfRunner(loaded), **feed) == {"x": 10, "add": 3, "two words": 1, "mul_1": 5}
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString((tmp_path / "g.pb").read_bytes()), name="")
        assert session.run("add:0", {"x:0": 2}) == 3
    (events,) = (tmp_path / "board").iterdir()
    shown = v1.GraphDef.FromString(list(v1.train.summary_iterator(str(events)))[-1].graph_def)
    assert {"x", "add"} <= {node.name for node in shown.node}


@pytest.mark.parametrize("loader", [LoadFrozenGraph, LoadSavedModel, LoadKeras, LoadCheckpoint, LoadOnnx])
def test_files_that_only_tensorrt_read(tmp_path, loader):
    uff = b"\x08\x01\x10\x01\x1a\x18\n\x14tensorflow_extension\x10\x01\x22\x06\n\x04main"
    for content, message in [(uff, "TensorRT has dropped.*LoadFrozenGraph"), (b"ftrt" + bytes(60), "LoadEngine")]:
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(FileError, match=message):
            loader(tmp_path / "model")()
