import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.models import assert_agrees, model, noise
from trtkit import CreateTrtGraph, SaveTrtGraph, ShapeRange, TrtRunner
from trtkit.onnx.convolutions import has_fp32_convolution

SHAPE = (1, 64, 56, 56)
WEIGHTS = {"w0": (64, 64, 1, 1), "w1": (256, 64, 3, 3), "w2": (256, 64, 3, 3), "b": (256,), "w3": (256, 256, 1, 1)}


def projection_block():
    """One convolution's result is the residual of the very next."""
    made = model("""(float[1,64,H,56] x) => (float[1,256,H,56] y) {
        t = Conv(x, w0) r = Relu(t) a = Conv <pads = [1,1,1,1]> (r, w1, b) c = Conv <pads = [1,1,1,1]> (r, w2, b)
        s = Add(a, c) u = Relu(s) y = Conv(u, w3, b) }""")
    for seed, (name, shape) in enumerate(WEIGHTS.items()):
        made.graph.initializer.append(onnx.numpy_helper.from_array(noise(*shape, seed=seed) / 8, name))
    return made


@pytest.mark.parametrize("precision", ["FP32", "FP16"])
@pytest.mark.parametrize("shape", [SHAPE, ShapeRange(SHAPE, SHAPE, (1, 64, 99, 56))], ids=["fixed", "range"])
def test_a_residual_is_read_only_once_it_is_written(graph_runner, precision, shape):
    graph = CreateTrtGraph(projection_block(), precision=precision, input_shapes={"x": shape})()
    assert has_fp32_convolution(graph.program.steps[0].model) == (precision == "FP32")
    assert_agrees(projection_block(), graph_runner(graph), [{"x": noise(*SHAPE, seed=seed)} for seed in range(8)])


DENSE = "t = MatMul(x, up) a = Relu(t) m = MatMul(a, v) c = Add(m, b) s = Add(a, c) u = Relu(s) n = MatMul(u, w) z = Add(n, u)"
AROUND_DENSE = {
    "dense": "BODY y = Identity(z)",
    "branch": """y = If(flag) <then_branch = yes () => (float[128,1536] z) { BODY },
                               else_branch = no () => (float[128,1536] other) { other = MatMul(x, up) }>""",
}


def dense_block(form):
    """One product's result is the residual of the very next. An engine with a branch is not recorded."""
    shapes = {"up": (384, 1536), "v": (1536, 1536), "w": (1536, 1536), "b": (1536,)}
    weights = {name: noise(*shape, seed=seed) / 32 for seed, (name, shape) in enumerate(shapes.items())}
    flag, body = ", bool flag" * (form == "branch"), AROUND_DENSE[form].replace("BODY", DENSE)
    return model(f"(float[128,384] x{flag}) => (float[128,1536] y) {{ {body} }}", **weights)


@pytest.fixture
def busy_gpu(tmp_path):
    """Kernels overlap most when they are held up by other processes."""
    graph = CreateTrtGraph(projection_block(), precision="FP16", input_shapes={"x": SHAPE})
    SaveTrtGraph(graph, tmp_path / "graph")()
    code = """if True:
        import itertools, sys, trtkit
        with trtkit.TrtRunner(trtkit.LoadTrtGraph(sys.argv[1])) as runner:
            print(flush=True)
            for _ in runner.infer_many(itertools.repeat(runner.pinned_inputs(), 1_000_000), on_gpu=True):
                pass
    """
    others = [subprocess.Popen([sys.executable, "-c", code, tmp_path / "graph"], stdout=subprocess.PIPE) for _ in "ab"]
    try:
        assert all(other.stdout.readline() for other in others)
        yield
    finally:
        for other in others:
            other.kill()
            other.communicate()


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["convolution", *AROUND_DENSE])
def test_answers_do_not_vary_on_a_busy_gpu(busy_gpu, form):
    source, shape = (projection_block(), SHAPE) if form == "convolution" else (dense_block(form), (128, 384))
    graph = CreateTrtGraph(source, precision="FP16", input_shapes={"x": shape})()
    assert not graph.report.fallbacks
    flag = {"flag": np.array(True)} if form == "branch" else {}
    feeds, runs = [{"x": noise(*shape, seed=seed)} | flag for seed in range(3)], []
    for _ in range(30):
        with TrtRunner(graph) as runner:
            runs.append([runner.infer(feed)["y"] for feed in feeds])
    assert sum(not np.array_equal(run, runs[0]) for run in runs) == 0
    assert_agrees(source, runner, feeds)
