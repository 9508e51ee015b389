import subprocess
import sys

import numpy as np
import pytest

from tests.models import assert_agrees, model, noise
from trtkit import CreateTrtGraph, SaveTrtGraph, ShapeRange, TrtRunner
from trtkit.onnx.convolutions import has_fp32_convolution

SHAPE = (1, 64, 56, 56)
WEIGHTS = {"w0": (64, 64, 1, 1), "w1": (256, 64, 3, 3), "w2": (256, 64, 3, 3), "b": (256,), "w3": (256, 256, 1, 1)}


PROJECTION = """t = Conv(x, w0) r = Relu(t) a = Conv <pads = [1,1,1,1]> (r, w1, b) c = Conv <pads = [1,1,1,1]> (r, w2, b)
    s = Add(a, c) u = Relu(s) z = Conv(u, w3, b)"""
DENSE = "t = MatMul(x, up) a = Relu(t) m = MatMul(a, v) c = Add(m, b) s = Add(a, c) u = Relu(s) n = MatMul(u, w) z = Add(n, u)"


def branch(then, otherwise):
    """An engine that has one is not recorded."""
    return f"y = If(flag) <then_branch = yes () => (float[] z2) {{ {then} }}, else_branch = no () => (float[] q) {{ {otherwise} }}>"


def projection_block(branching=False):
    """One convolution's result is the residual of the very next."""
    body = (
        branch(f"{PROJECTION} z2 = Identity(z)", "q = Concat <axis = 1> (x, x, x, x)")
        if branching
        else f"{PROJECTION} y = Identity(z)"
    )
    weights = {name: noise(*shape, seed=seed) / 8 for seed, (name, shape) in enumerate(WEIGHTS.items())}
    return model(f"(float[1,64,H,56] x{', bool flag' * branching}) => (float[1,256,H,56] y) {{ {body} }}", **weights)


def dense_block(branching=False):
    """One product's result is the residual of the very next."""
    shapes = {"up": (384, 1536), "v": (1536, 1536), "w": (1536, 1536), "b": (1536,)}
    weights = {name: noise(*shape, seed=seed) / 32 for seed, (name, shape) in enumerate(shapes.items())}
    end = branch("z2 = MatMul(z, v)", "q = Neg(z)") if branching else "y = Identity(z)"
    return model(f"(float[128,384] x{', bool flag' * branching}) => (float[128,1536] y) {{ {DENSE} {end} }}", **weights)


@pytest.mark.parametrize("precision", ["FP32", "FP16"])
@pytest.mark.parametrize("shape", [SHAPE, ShapeRange(SHAPE, SHAPE, (1, 64, 99, 56))], ids=["fixed", "range"])
def test_a_residual_is_read_only_once_it_is_written(graph_runner, precision, shape):
    graph = CreateTrtGraph(projection_block(), precision=precision, input_shapes={"x": shape})()
    assert has_fp32_convolution(graph.program.steps[0].model) == (precision == "FP32")
    assert_agrees(projection_block(), graph_runner(graph), [{"x": noise(*SHAPE, seed=seed)} for seed in range(8)])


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
@pytest.mark.parametrize("branching", [False, True], ids=["recorded", "with a branch"])
@pytest.mark.parametrize(
    ("block", "shape"), [(projection_block, SHAPE), (dense_block, (128, 384))], ids=["conv", "dense"]
)
def test_answers_do_not_vary_on_a_busy_gpu(busy_gpu, block, shape, branching):
    graph = CreateTrtGraph(source := block(branching), precision="FP16", input_shapes={"x": shape})()
    assert not graph.report.fallbacks
    flag = {"flag": np.array(True)} if branching else {}
    feeds, runs = [{"x": noise(*shape, seed=seed)} | flag for seed in range(3)], set()
    for _ in range(30):
        with TrtRunner(graph) as runner:
            runs |= {tuple(hash(runner.infer(feed)["y"].tobytes()) for feed in feeds) for _ in range(8)}
    assert len(runs) == 1
    assert_agrees(source, runner, feeds)


@pytest.mark.gpu
def test_a_graph_that_allocates_is_ordered_and_gives_back_what_it_took(monkeypatch, driver_calls):
    """TensorRT-RTX allocates in the graphs of large ranges, such as Faster R-CNN's."""
    from trtkit.trt import cuda, lane

    def allocating(self, download):
        cuda.driver.cuMemFreeAsync(cuda.call(cuda.driver.cuMemAllocAsync, 32 << 20, self._stream), self._stream)
        return enqueue(self, download)

    def reserved():
        attribute = cuda.driver.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
        return int(cuda.call(cuda.driver.cuDeviceGetGraphMemAttribute, 0, attribute))

    enqueue = lane.Lane._enqueue
    monkeypatch.setattr(lane.Lane, "_enqueue", allocating)
    with TrtRunner(CreateTrtGraph(projection_block(), precision="FP16", input_shapes={"x": SHAPE})) as runner:
        assert_agrees(projection_block(), runner, [{"x": noise(*SHAPE, seed=seed)} for seed in range(4)])
        assert "cuGraphLaunch" in dict(driver_calls)
        assert reserved() >= 32 << 20
    assert reserved() == 0
