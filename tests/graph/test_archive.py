import json
import lzma
import pickle
import zipfile
from pathlib import Path

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import assert_agrees, convnet, noise, python, sandwich
from trtkit import CpuRunner, CreateTrtGraph, FileError, LoadTrtGraph, SaveTrtGraph

SOURCE = sandwich("middle = Det(c)", "N,3,3")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.trtkit"
    return path, SaveTrtGraph(CreateTrtGraph(SOURCE, exclude=["Sigmoid"], minimum_segment_size=2), path)()


def test_a_saved_graph_is_the_same_and_still_builds_for_new_shapes(graph_runner, saved):
    path, graph = saved
    for twin in (LoadTrtGraph(path)(), pickle.loads(pickle.dumps(graph))):
        assert (twin.plans, twin.report, twin.inputs, twin.outputs) == (
            graph.plans,
            graph.report,
            graph.inputs,
            graph.outputs,
        )
        assert_agrees(SOURCE, graph_runner(twin), [{"x": noise(n, 3, 3)} for n in (1, 5)])
        assert twin.program_for_new_shapes({"x": (5, 3, 3)}).report.fallbacks == graph.report.fallbacks


def test_cpu_runner_needs_neither_tensorflow_nor_tensorrt(saved):
    code = """
        import sys
        sys.modules.update(tensorflow=None, tensorrt=None, tensorrt_rtx=None, cuda=None)
        import trtkit
        with trtkit.CpuRunner(trtkit.LoadTrtGraph(sys.argv[1])) as runner:
            print(runner.infer(trtkit.DataLoader(inputs=runner.inputs)[0])["y"].shape)
    """
    assert python(code, saved[0]) == "(1,)"


@given(st.floats(0, 0.999), st.booleans())
def test_damage_is_refused_or_harmless(saved, tmp_path, place, truncate):
    content = bytearray(saved[0].read_bytes())
    index = int(place * len(content))
    content[index] ^= 0x55
    (tmp_path / "damaged").write_bytes(content[:index] if truncate else content)
    try:
        graph = LoadTrtGraph(tmp_path / "damaged")()
    except FileError as error:
        assert "damaged" in str(error)
    else:  # a byte that zip files do not use
        assert not truncate
        assert (graph.plans, graph.report, graph.source.content) == (
            saved[1].plans,
            saved[1].report,
            saved[1].source.content,
        )


def test_other_files_are_named(tmp_path):
    onnx.save(convnet(), tmp_path / "model.onnx")
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("trtkit.json", json.dumps({"format": 99}))
    for name, message in {"model.onnx": "LoadOnnx", "newer": "Upgrade trtkit", "missing": "does not exist"}.items():
        with pytest.raises(FileError, match=message):
            LoadTrtGraph(tmp_path / name)()


def test_a_file_of_format_1_still_loads_and_runs(tmp_path):
    """The file holds `sandwich("middle = Relu(c)", "N,3")`, saved by trtkit 0.1.0 with the Relu excluded."""
    (tmp_path / "old").write_bytes(lzma.decompress(Path(__file__).with_name("format1.trtkit.xz").read_bytes()))
    graph = LoadTrtGraph(tmp_path / "old")()
    assert (len(graph.plans), [fallback.op for fallback in graph.report.fallbacks]) == (2, ["Relu"])
    assert_agrees(sandwich("middle = Relu(c)", "N,3"), CpuRunner(graph), [{"x": noise(n, 3)} for n in (1, 4, 9)])
