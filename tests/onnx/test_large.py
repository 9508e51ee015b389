"""The way that models above 2 GB take, with the limits lowered so that a small one takes it."""

import pickle

import numpy as np
import onnx
import pytest

from tests.models import assert_agrees, model, noise
from trtkit import CpuRunner, CreateTrtGraph, FileError, LoadOnnx, LoadTrtGraph, OnnxRunner, SaveOnnx, SaveTrtGraph
from trtkit.onnx import external, io, packing

FEEDS = [{"x": noise(n, 200)} for n in (1, 3)]


def layers(seed=0):
    made = model(
        "(float[N,200] x) => (float[N,201] y) { t = Transpose(a) m = MatMul(x, t) r = Relu(m) y = Gemm(r, b, c) }"
    )
    shapes = {"a": (131, 200), "b": (131, 201), "c": (201,)}
    made.graph.initializer.extend(onnx.numpy_helper.from_array(noise(*s, seed=seed) / 9, n) for n, s in shapes.items())
    return made


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    for module, name in ((external, "MOST_INLINE"), (io, "MOST_INLINE"), (packing, "_MOST_COPIED")):
        monkeypatch.setattr(module, name, 50_000)


@pytest.mark.parametrize("precision", ["FP32", "FP16"])
def test_weights_stay_outside_from_the_file_to_the_saved_graph(graph_runner, precision, tmp_path):
    SaveOnnx(layers(), tmp_path / "model.onnx")()
    loaded = LoadOnnx(tmp_path / "model.onnx")
    assert loaded().ByteSize() < 5000
    assert_agrees(layers(), OnnxRunner(loaded), FEEDS)
    graph = SaveTrtGraph(CreateTrtGraph(loaded, precision=precision), tmp_path / "graph")()
    assert (len(graph.plans), graph.source.weights.size > 200_000) == (1, True)
    for file in tmp_path.glob("model.*"):
        file.write_bytes(b"")
    for twin in (graph, LoadTrtGraph(tmp_path / "graph"), pickle.loads(pickle.dumps(graph))):
        assert_agrees(layers(), graph_runner(twin), FEEDS)


def test_a_model_in_memory_is_not_changed():
    source = layers()
    assert_agrees(source, CpuRunner(CreateTrtGraph(source, exclude=["Gemm"], minimum_segment_size=1)), FEEDS)
    assert source == layers()


def test_saving_again_replaces_the_weights_and_onnx_reads_them(tmp_path):
    for seed in (0, 1):
        SaveOnnx(layers(seed), tmp_path / "model.onnx")()
    SaveOnnx(LoadOnnx(tmp_path / "model.onnx"), tmp_path / "model.onnx")()
    assert len(list(tmp_path.iterdir())) == 2
    weights = onnx.load(tmp_path / "model.onnx").graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(weights[1]), noise(131, 201, seed=1) / 9)


def test_weights_may_be_linked_as_a_hub_does_but_not_cut_short_or_taken_from_elsewhere(tmp_path):
    blobs, snapshot, copy = (tmp_path / name for name in ("blobs", "snapshot", "copy"))
    SaveOnnx(layers(), blobs / "model.onnx")()
    for folder in (snapshot, copy):
        folder.mkdir()
        for file in blobs.iterdir():
            (folder / file.name).symlink_to(file)
    assert_agrees(layers(), OnnxRunner(LoadOnnx(snapshot / "model.onnx")), FEEDS)
    (copy / "model.onnx").unlink()
    (copy / "model.onnx").write_bytes((blobs / "model.onnx").read_bytes())
    with pytest.raises(FileError, match="outside the model's folder"):
        LoadOnnx(copy / "model.onnx")()
    next(blobs.glob("*.data")).write_bytes(b"short")
    with pytest.raises(FileError, match="does not hold"):
        LoadOnnx(blobs / "model.onnx")()
