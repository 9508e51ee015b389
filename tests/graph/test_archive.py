import io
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


def stored(number):
    return lzma.decompress(Path(__file__).with_name(f"format{number}.trtkit.xz").read_bytes())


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


@pytest.mark.parametrize("number", [1, 2])
def test_a_file_of_an_earlier_format_still_loads_and_runs(tmp_path, number):
    """Each holds `sandwich("middle = Relu(c)", "N,3")` with the Relu excluded, saved by trtkit 0.1.0 and 0.2.0."""
    (tmp_path / "old").write_bytes(stored(number))
    graph = LoadTrtGraph(tmp_path / "old")()
    assert (len(graph.plans), [fallback.op for fallback in graph.report.fallbacks]) == (2, ["Relu"])
    assert_agrees(sandwich("middle = Relu(c)", "N,3"), CpuRunner(graph), [{"x": noise(n, 3)} for n in (1, 4, 9)])


@pytest.mark.parametrize(
    "change", [{"tensorrt": ["tensorrt_rtx", "1.0"]}, {"tensorrt": ["tensorrt", "10.13"], "gpu": "T4"}]
)
@pytest.mark.parametrize("number", [1, 3])
def test_engines_from_another_tensorrt_are_rebuilt(graph_runner, tmp_path, caplog, change, number):
    source, path = sandwich("middle = Relu(c)", "N,3"), tmp_path / "graph"
    SaveTrtGraph(CreateTrtGraph(source, exclude=["Relu"], minimum_segment_size=2), path)()
    content = path.read_bytes() if number == 3 else stored(number)
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            if name == "trtkit.json":
                new.writestr(name, json.dumps(json.loads(old.read(name)) | change))
            else:
                new.writestr(name, b"foreign" if name.endswith(".plan") else old.read(name))
    graph = LoadTrtGraph(path)()
    assert "rebuilt with" in caplog.text
    assert [plan[1:4] for plan in graph.plans] == [b"trt"] * 2
    assert_agrees(source, graph_runner(graph), [{"x": noise(n, 3)} for n in (1, 4)])
