import pickle
import shutil
import subprocess

import pytest

from tests.models import assert_agrees, convnet, model, noise, python, sandwich
from trtkit import (
    CpuRunner,
    CreateTrtGraph,
    FileError,
    LoadEngine,
    LoadOnnx,
    LoadPlugins,
    LoadTrtGraph,
    NoGpuError,
    RunError,
    SaveEngines,
    SaveTrtGraph,
    ShapeError,
    ShapeRange,
    TrtRunner,
)
from trtkit.onnx.packing import pack
from trtkit.trt.builder import Builder
from trtkit.trt.library import find_tensorrt
from trtkit.trt.protocol import Request

PLUGIN = """
#include <stdio.h>
#include <unistd.h>
__attribute__((constructor)) static void note(void) {
    FILE *log = fopen(LOG, "a");
    fprintf(log, "%d\\n", getpid());
    fclose(log);
}
"""


def test_each_engine_is_written_as_a_plain_plan(tmp_path):
    graph = SaveEngines(CreateTrtGraph(sandwich("middle = Det(c)", "2,3,3"), minimum_segment_size=2), tmp_path)()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == dict(
        zip(["0.plan", "2.plan"], graph.plans, strict=True)
    )
    with pytest.raises(FileError, match="LoadEngine"):
        LoadOnnx(tmp_path / "0.plan")()


def test_reading_a_plan_needs_a_plan_and_a_gpu(tmp_path, without_gpu):
    graph = SaveEngines(CreateTrtGraph(convnet()), tmp_path)
    SaveTrtGraph(graph, tmp_path / "graph")()
    with pytest.raises(FileError, match="LoadTrtGraph"):
        LoadEngine(tmp_path / "graph")()
    with pytest.raises(NoGpuError, match="only on a GPU"):
        LoadEngine(tmp_path / "0.plan")()


@pytest.mark.gpu
def test_a_plan_from_elsewhere_runs_and_saves(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTKIT_CACHE_DIR", str(tmp_path / "cache"))
    source = model("(float[N,4] x) => (float[N,4] y) { y = Sigmoid(x) }")
    source.graph.input[0].name = source.graph.node[0].input[0] = "x:0"
    with Builder(find_tensorrt()) as builder:
        plan = builder.build(pack(source), Request(tf32=True, shapes={"x:0": [[1, 4], [2, 4], [5, 4]]}))
    (tmp_path / "plan").write_bytes(plan)
    graph = SaveTrtGraph(LoadEngine(tmp_path / "plan"), tmp_path / "graph")()
    assert not list((tmp_path / "cache").glob("kernels-v1/*"))  # reading a plan's tensors needs no kernels
    assert (graph.plans, graph.program.shapes) == ([plan], {"x": (ShapeRange((1, 4), (2, 4), (5, 4)),)})
    for twin in (graph, LoadTrtGraph(tmp_path / "graph"), pickle.loads(pickle.dumps(graph))):
        assert_agrees(source, TrtRunner(twin), [{"x": noise(n, 4)} for n in (1, 5)])
    with TrtRunner(graph) as runner, pytest.raises(ShapeError, match="outside those planned"):
        runner.infer({"x": noise(6, 4)})
    with pytest.raises(RunError, match="Use TrtRunner"):
        CpuRunner(graph).__enter__()
    (tmp_path / "cut").write_bytes(plan[: len(plan) // 2])
    with pytest.raises(FileError, match="damaged"):
        LoadEngine(tmp_path / "cut")()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_plugins_are_loaded_here_and_in_the_builder(tmp_path):
    library, log = tmp_path / "libplugin.so", tmp_path / "log"
    command = ["cc", "-shared", "-fPIC", f'-DLOG="{log}"', "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=PLUGIN.encode(), check=True)
    code = """
        import sys
        from tests.models import convnet
        from trtkit import *
        print(CreateTrtGraph(LoadPlugins(convnet(), [sys.argv[1]]))().report.engines)
    """
    CreateTrtGraph(convnet())()  # a cached engine from without the plugins must not serve
    assert (python(code, library), len(set(log.read_text().split()))) == ("1", 2)
    with pytest.raises(FileError, match="Cannot load the plugins"):
        LoadPlugins(convnet(), log)()
