import gzip

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import convnet, model
from trtkit import ConversionError, CreateTrtGraph, FileError, LoadOnnx, SaveOnnx, SaveTrtGraph


def test_save_then_load(tmp_path):
    path = tmp_path / "new folder" / "mödel.json"  # the suffix must not choose a format
    saver = SaveOnnx(convnet(), path)
    assert not path.exists()
    assert saver() == convnet() == LoadOnnx(str(path))()


@given(st.integers(0, convnet().ByteSize() - 40))
def test_a_truncated_file_is_refused(tmp_path, length):
    (tmp_path / "cut.onnx").write_bytes(convnet().SerializeToString()[:length])
    with pytest.raises(FileError, match=r"cut\.onnx.*(damaged|empty)"):
        LoadOnnx(tmp_path / "cut.onnx")()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (gzip.compress(b"model", mtime=0), "unpack"),
        (b'node { name: "x" op: "Placeholder" }', "LoadFrozenGraph"),
        (b"hello", "another kind of file"),
    ],
)
def test_a_wrong_kind_of_file_is_named(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(FileError, match=message):
        LoadOnnx(tmp_path / "m.onnx")()


def test_a_folder_and_a_saved_graph_are_named(tmp_path):
    SaveTrtGraph(CreateTrtGraph(convnet()), tmp_path / "graph")()
    with pytest.raises(FileError, match="LoadTrtGraph"):
        LoadOnnx(tmp_path / "graph")()
    with pytest.raises(FileError, match="folder"):
        LoadOnnx(tmp_path)()


def test_external_data_is_read_found_elsewhere_and_watched(tmp_path):
    def save(folder, seed):
        folder.mkdir(exist_ok=True)
        (folder / "weights").unlink(missing_ok=True)
        onnx.save(
            convnet(seed=seed), folder / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0
        )

    def weights(loaded):
        return [tensor.raw_data for tensor in loaded.graph.initializer]

    save(tmp_path / "a", 0)
    (tmp_path / "a" / "m.onnx").rename(tmp_path / "m.onnx")
    with pytest.raises(FileError, match="external_data_dir"):
        LoadOnnx(tmp_path / "m.onnx")()
    with pytest.raises(ConversionError, match="LoadOnnx"):
        CreateTrtGraph(onnx.load(tmp_path / "m.onnx", load_external_data=False))()
    loader = LoadOnnx(tmp_path / "m.onnx", external_data_dir=tmp_path / "a")
    assert weights(loader()) == weights(convnet())
    save(tmp_path / "a", 7)
    assert weights(loader()) == weights(convnet(seed=7))


def test_a_malformed_model_is_refused():
    with pytest.raises(ConversionError, match="nothing computes 'z'"):
        CreateTrtGraph(model("(float[2] x) => (float[2] y) { y = Add(x, z) }"))()


def test_branches_nested_too_deep_are_told_from_damage(tmp_path):
    path = tmp_path / "model.onnx"

    def write(levels):
        graph = (nested := convnet()).graph
        for _ in range(levels):
            graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.append(onnx.helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1]))
        path.write_bytes(nested.SerializeToString())

    write(31)
    assert LoadOnnx(path)().graph.node[-1].op_type == "If"
    write(32)
    with pytest.raises(FileError, match="more than 31 deep"):
        LoadOnnx(path)()
