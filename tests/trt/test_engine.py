import dataclasses

import numpy as np
import pytest

from tests.models import assert_agrees, convnet, model, noise, python
from trtkit import CreateTrtGraph, RunError, SaveTrtGraph, ShapeRange, TrtGraph, TrtRunner

pytestmark = pytest.mark.gpu

LOOP = """(float[4] x, int64 turns) => (float[4] y) {
    y = Loop(turns, yes, x) <body = g (int64 i, bool go, float[4] v) => (bool again, float[4] next) {
        again = Identity(go) next = Add(v, x)
    }>
}"""


@pytest.fixture
def driver_calls(monkeypatch):
    """The names of the CUDA calls that lanes make."""
    from trtkit.trt import cuda, lane, staging

    names, real = [], cuda.call

    def recorded(function, *arguments):
        names.append(function.__name__)
        return real(function, *arguments)

    for module in (cuda, lane, staging):
        monkeypatch.setattr(module, "call", recorded)
    return names


def free_memory():
    from trtkit.trt.cuda import call, driver, first_gpu

    with first_gpu():
        return call(driver.cuMemGetInfo)


def test_a_steady_call_is_one_graph_launch_and_no_allocation(driver_calls):
    feeds = [{"image": noise(1, 3, 16, 16, seed=seed)} for seed in range(4)]
    with TrtRunner(CreateTrtGraph(convnet(), precision="FP16")) as runner:
        assert_agrees(convnet(), runner, feeds)
        driver_calls.clear()
        runner.infer(feeds[0])
        assert driver_calls == ["cuCtxPushCurrent", "cuMemcpyHtoDAsync", "cuGraphLaunch", "cuStreamSynchronize"]


def test_an_engine_with_a_loop_runs_without_a_graph():
    source = model(LOOP, yes=np.array(True))
    graph = CreateTrtGraph(source)()
    assert not graph.report.fallbacks
    assert_agrees(source, TrtRunner(graph), [{"x": noise(4), "turns": np.array(n)} for n in (3, 1, 5, 0)])


def test_an_output_whose_size_is_not_known_beforehand(monkeypatch):
    """TensorRT-RTX builds no such engine, so the size of an ordinary output is withheld from the lane."""
    from trtkit.trt.lane import Lane

    resolve = Lane._resolve_shapes
    monkeypatch.setattr(Lane, "_resolve_shapes", lambda lane, feed: resolve(lane, feed) | {"y": (-1,)})
    source = model("(float[N] x) => (float[N] y, float[N] z) { y = Neg(x) z = Abs(x) }")
    graph = CreateTrtGraph(source, input_shapes={"x": ShapeRange((0,), (3,), (900,))})
    assert_agrees(source, TrtRunner(graph), [{"x": noise(n)} for n in (3, 900, 900, 0, 2)])


@pytest.mark.parametrize("dtype", ["float", "float16", "int8", "uint8", "int32", "int64", "bool"])
def test_every_type_goes_in_and_out_and_scalars_too(dtype):
    source = model(
        f"({dtype}[5] x, float s) => ({dtype}[5] same, float[5] y, float t) {{ same = Identity(x) f = Cast<to=1>(x) y = Add(f, s) t = Neg(s) }}"
    )
    assert_agrees(source, TrtRunner(CreateTrtGraph(source)))


@pytest.mark.parametrize("length", [131_073, 3_000_001])
def test_large_inputs_arrive_whole_beside_small_ones(length):
    source = model(f"(float[{length}] a, float s, float[{length}] b) => (float[] y) {{ d = Sub(a, b) y = Add(d, s) }}")
    feeds = [
        {"a": noise(length, seed=i), "s": noise(seed=i), "b": noise(length, 2, seed=i + 9)[:, 0]} for i in range(4)
    ]
    with TrtRunner(CreateTrtGraph(source)) as runner:
        for feed, result in zip(feeds, runner.infer_many(feeds), strict=True):
            np.testing.assert_allclose(result["y"], feed["a"] - feed["b"] + feed["s"], atol=1e-5)


def test_leaving_the_block_frees_the_memory_even_with_a_call_in_flight():
    shape = (16, 3, 512, 512)
    runner, feed = (
        TrtRunner(CreateTrtGraph(convnet("N,3,H,W"), input_shapes={"image": shape})),
        {"image": noise(*shape)},
    )
    free = []
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt), runner:
            results = runner.infer_many([feed] * 5)
            next(results)
            in_use = free_memory()
            raise KeyboardInterrupt
        results.close()
        free.append(free_memory())
    assert free[-1] - in_use > feed["image"].nbytes
    assert free[-1] >= free[1] - (4 << 20)


def test_memory_follows_the_shapes_in_use_not_the_largest_planned():
    shapes = ShapeRange((1, 3, 8, 8), (1, 3, 64, 64), (8, 3, 4096, 4096))
    graph, before = CreateTrtGraph(convnet("N,3,H,W"), input_shapes={"image": shapes})(), free_memory()
    with TrtRunner(graph) as runner:
        runner.infer({"image": noise(1, 3, 64, 64)})
        assert before - free_memory() < 500 << 20


def test_kernels_are_cached_for_the_next_process(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTKIT_CACHE_DIR", str(tmp_path / "cache"))
    graph = SaveTrtGraph(CreateTrtGraph(convnet(), precision="FP16"), tmp_path / "graph")()
    if graph.program.package != "tensorrt_rtx":
        pytest.skip("only TensorRT-RTX compiles at run time")
    code = """
        import sys, trtkit
        runner = trtkit.TrtRunner(trtkit.LoadTrtGraph(sys.argv[1])).__enter__()  # left open at exit
        print(runner.infer(trtkit.DataLoader(inputs=runner.inputs)[0]))
    """
    first = python(code, tmp_path / "graph")
    (entry,) = (tmp_path / "cache" / "kernels-v1").iterdir()
    assert entry.stat().st_size > 1000
    assert python(code, tmp_path / "graph") == first


def test_an_engine_that_does_not_load_is_an_error():
    graph = CreateTrtGraph(convnet())()
    garbage = (dataclasses.replace(graph.program.steps[0], plan=bytes(999)),)
    broken = TrtGraph(dataclasses.replace(graph.program, steps=garbage), graph.options, graph.accepts, None)
    with pytest.raises(RunError, match="cannot load"), TrtRunner(broken):
        pass
    older = TrtGraph(dataclasses.replace(broken.program, version="0.1"), graph.options, graph.accepts, None)
    assert_agrees(convnet(), TrtRunner(older))  # it is rebuilt


def test_inputs_that_disagree_are_an_error_and_the_runner_goes_on():
    source, sizes = model("(float[A] a, float[B] b) => (float[] y) { y = Add(a, b) }"), ShapeRange((1,), (2,), (9,))
    with TrtRunner(CreateTrtGraph(source, input_shapes={"a": sizes, "b": sizes})) as runner:
        with pytest.raises(RunError, match="rejects inputs"):
            runner.infer({"a": noise(2), "b": noise(3)})
        assert_agrees(source, runner, [{"a": noise(3), "b": noise(3)}])
