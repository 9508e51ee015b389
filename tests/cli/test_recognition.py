"""Recognising and inspecting files."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.models import infer, noise
from trtkit import (
    CreateTrtGraph,
    FileError,
    LoadKeras,
    LoadModel,
    OptionError,
    RunResults,
    SaveEngines,
    SaveTrtGraph,
    TfRunner,
    TrtGraph,
    inspect_file,
)

WEIGHTS, X = noise(4, 3), noise(2, 4, seed=1)
TF_FILES = {
    "binary.onnx": "frozen_graph",
    "text.keras": "frozen_graph",
    "graph.meta": "frozen_graph",
    "exported": "saved_model",
    "exported/saved_model.pb": "saved_model",
    "zipped.pb": "keras",
    "repacked.zip": "keras",
    "hdf5.keras": "keras",
    "run": "checkpoint",
    "run/checkpoint": "checkpoint",
    "run/ckpt-3": "checkpoint",
    "run/ckpt-3.meta": "checkpoint",
    "run/ckpt-3.data-00000-of-00001": "checkpoint",
}


@pytest.fixture(scope="module")
def tf_files(tmp_path_factory):
    """`relu(x @ WEIGHTS)` in every form, most under the name of another."""
    tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip("keras")
    folder, v1 = tmp_path_factory.mktemp("models"), tf.compat.v1
    with tf.Graph().as_default() as graph:
        tf.nn.relu(v1.placeholder(tf.float32, (None, 4), "x") @ WEIGHTS, "y")
    for name in ("binary.onnx", "graph.meta"):
        (folder / name).write_bytes(graph.as_graph_def().SerializeToString())
    (folder / "text.keras").write_text("\ufeff" + "# A licence.\n" * 20 + str(graph.as_graph_def()), newline="\r\n")
    with tf.Graph().as_default(), v1.Session() as session:
        tf.nn.relu(v1.placeholder(tf.float32, (None, 4), "x") @ v1.Variable(WEIGHTS), "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "run/ckpt"), 3)
    net = keras.Model(x := keras.Input((4,), name="x"), keras.layers.Dense(3, "relu", use_bias=False, name="y")(x))
    net.set_weights([WEIGHTS])
    net.export(str(folder / "exported"), verbose=False)
    for save, name, other in [
        (net.save, "a.keras", "zipped.pb"),
        (net.save, "a.h5", "hdf5.keras"),
        (net.save_weights, "a.weights.h5", "weights.h5"),
    ]:
        save(folder / name)
        (folder / name).rename(folder / other)
    with zipfile.ZipFile(folder / "zipped.pb") as old, zipfile.ZipFile(folder / "repacked.zip", "w") as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
    return folder


@pytest.mark.parametrize(("name", "kind"), TF_FILES.items())
def test_a_tensorflow_model_is_known_by_its_content(tf_files, name, kind):
    (y,) = infer(TfRunner(LoadModel(tf_files / name)), x=X).values()
    np.testing.assert_allclose(y, (X @ WEIGHTS).clip(0), atol=1e-6)
    assert inspect_file(tf_files / name).kind == kind


def test_load_keras_needs_no_suffix(tf_files, tmp_path):
    for name in ("zipped.pb", "hdf5.keras"):
        loader = LoadModel(tf_files / name).chosen()
        assert isinstance(loader, LoadKeras)
        np.testing.assert_allclose(infer(TfRunner(loader), x=X)["y"], (X @ WEIGHTS).clip(0), atol=1e-6)
    (cut := tmp_path / "cut").write_bytes((tf_files / "zipped.pb").read_bytes()[:300])
    with pytest.raises(FileError, match="truncated") as caught:
        LoadKeras(cut)()
    assert "model.keras" not in str(caught.value)


def test_tensorflow_models_go_through_the_commands(cli, tf_files):
    shutil.copytree(tf_files, ".", dirs_exist_ok=True)
    cli("convert zipped.pb -o net.onnx")
    cli("convert run -o net.pb")
    assert cli.json("check text.keras net.onnx net.pb")["result"]["runners"][0] == "text.keras (TfRunner)"
    assert cli.json("check exported --signature serve")["result"]["passed"]
    assert cli.json("inspect exported")["result"]["signatures"] == ["serve", "serving_default"]
    assert "takes Python" in cli.error("convert weights.h5", status=3)
    for words in ("exported -o exported/saved_model.pb", "run/ckpt-3 -o run/ckpt-3.index", "run -o run/checkpoint"):
        assert "never overwritten" in cli.error(f"convert {words} --force")


def test_load_model_is_a_loader_that_follows_its_file(cli):
    shutil.copy("model.onnx", "thing.pb")
    loader = pickle.loads(pickle.dumps(LoadModel("thing.pb")))
    assert (repr(loader), repr(loader.chosen())) == ("LoadModel('thing.pb')", "LoadOnnx('thing.pb')")
    first = loader()
    assert isinstance(first, onnx.ModelProto) and loader() is first
    SaveTrtGraph(CreateTrtGraph(first), "thing.pb")()
    assert isinstance(loader(), TrtGraph)
    with pytest.raises(OptionError, match="signature= does not apply"):
        LoadModel("model.onnx", signature="serve")()
    with pytest.raises(OptionError, match="dropout"):
        LoadModel("missing", dropout="off")
    Path("cut").write_bytes(Path("model.onnx").read_bytes()[:300])
    with pytest.raises(FileError, match="truncated"):
        LoadModel("cut")()


def facts(path, **options):
    inspection = inspect_file(path, **options)
    assert str(path) in repr(inspection)
    return json.loads(inspection.to_json())


def test_inspecting_a_model_a_saved_graph_and_an_engine(cli):
    found = facts("model.onnx", nodes=True)
    assert found["inputs"] == [{"name": "image", "dtype": "float32", "shape": ["batch", 3, 16, 16]}]
    assert (found["constant_values"], found["node_count"], found["nodes"][1]["inputs"]) == (264, 5, ["conv"])
    graph = SaveEngines(SaveTrtGraph(CreateTrtGraph(LoadModel("model.onnx")), "graph"), "plans")()
    assert facts("graph")["report"] == json.loads(graph.report.to_json())
    found = facts("plans/0.plan")
    assert (found["built_by_version"], found["stated_bytes"]) == (graph.program.version, len(graph.plans[0]))
    assert "inputs" in found or "only on a GPU" in found["note"]
    Path("cut").write_bytes(graph.plans[0][:40])
    assert "truncated" in facts("cut")["note"]


def test_inspecting_data_and_results(cli):
    feeds = [{"y": np.float32([[1, np.nan]]), "words": np.array(["a"])}, {"y": np.float32([[2, 6], [np.inf, -1]])}]
    RunResults(feeds, precision="FP16").save("results")
    Path("feeds").mkdir()
    for index, feed in enumerate(feeds):
        np.savez(f"feeds/{index}.npz", **feed)
    y = {"name": "y", "dtype": "float32", "shape": [None, 2], "min": -1, "max": 6, "mean": 2, "not_finite": 2}
    for found in (facts("results"), facts("feeds")):
        assert (found["feeds"], found["arrays"][0], found["arrays"][1]["dtype"]) == (2, y, "string")
    np.save("stack.npy", np.arange(6).reshape(3, 2))
    Path("feed.json").write_text('{"x": [[0, 5]]}')
    assert facts("stack.npy")["arrays"][0]["mean"] == facts("feed.json")["arrays"][0]["mean"] == 2.5
    Image.new("L", (4, 3)).save("a.png")
    assert facts("a.png")["images"] == [{"type": "PNG", "mode": "L", "height": 3, "width": 4, "count": 1}]
