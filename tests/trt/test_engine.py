import dataclasses

import numpy as np
import pytest

from tests.models import assert_agrees, assert_same, convnet, model, noise, python
from trtkit import CreateTrtGraph, RunError, SaveTrtGraph, ShapeRange, TrtGraph, TrtRunner

pytestmark = pytest.mark.gpu

LOOP = """(float[4] x, int64 turns) => (float[4] y) {
    y = Loop(turns, yes, x) <body = g (int64 i, bool go, float[4] v) => (bool again, float[4] next) {
        again = Identity(go) next = Add(v, x)
    }>
}"""


def test_a_steady_call_is_one_graph_launch_and_no_allocation(driver_calls):
    feeds = [{"image": noise(1, 3, 16, 16, seed=seed)} for seed in range(4)]
    with TrtRunner(CreateTrtGraph(convnet(), precision="FP16")) as runner:
        assert_agrees(convnet(), runner, feeds)
        driver_calls.clear()
        runner.infer(feeds[0])
        assert [name for name, _ in driver_calls] == [
            "cuCtxPushCurrent",
            "cuMemcpyHtoDAsync",
            "cuGraphLaunch",
            "cuStreamSynchronize",
        ]


def test_an_engine_with_a_loop_runs_without_a_graph():
    source = model(LOOP, yes=np.array(True))
    graph = CreateTrtGraph(source)()
    assert not graph.report.fallbacks
    assert_agrees(source, TrtRunner(graph), [{"x": noise(4), "turns": np.array(n)} for n in (3, 1, 5, 0)])


def test_an_output_whose_size_is_not_known_beforehand(monkeypatch):
    """TensorRT-RTX builds no such engine, so the size of an ordinary output is withheld from the lane."""
    from trtkit.trt.binding import Binding

    resolve = Binding._output_shapes
    monkeypatch.setattr(Binding, "_output_shapes", lambda binding: resolve(binding) | {"y": (-1,)})
    source = model("(float[N] x) => (float[N] y, float[N] z) { y = Neg(x) z = Abs(x) }")
    graph = CreateTrtGraph(source, input_shapes={"x": ShapeRange((0,), (3,), (900,))})
    assert_agrees(source, TrtRunner(graph), [{"x": noise(n)} for n in (3, 900, 900, 0, 2)])


@pytest.mark.parametrize("dtype", ["float", "float16", "int8", "uint8", "int32", "int64", "bool"])
def test_every_type_goes_in_and_out_and_scalars_too(dtype):
    source = model(
        f"({dtype}[5] x, float s) => ({dtype}[5] same, float[5] y, float t) {{ same = Identity(x) f = Cast<to=1>(x) y = Add(f, s) t = Neg(s) }}"
    )
    assert_agrees(source, TrtRunner(CreateTrtGraph(source)))


@pytest.mark.parametrize("length", [131_073, 500_001, 9_000_001])
def test_large_inputs_arrive_whole_beside_small_ones(length):
    source = model(f"(float[{length}] a, float s, float[{length}] b) => (float[] y) {{ d = Sub(a, b) y = Add(d, s) }}")
    feeds = [
        {"a": noise(length, seed=i), "s": noise(seed=i), "b": noise(length, 2, seed=i + 9)[:, 0]} for i in range(4)
    ]
    with TrtRunner(CreateTrtGraph(source)) as runner:
        for feed, result in zip(feeds, runner.infer_many(feeds), strict=True):
            np.testing.assert_allclose(result["y"], feed["a"] - feed["b"] + feed["s"], atol=1e-5)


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


def laid_out(array):
    """The same values, as users may hold them."""
    wide = np.repeat(array, 2, axis=-1)
    frozen = array.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    return [np.asfortranarray(array), wide[..., ::2], array[::-1].copy()[::-1], frozen, unaligned]


@pytest.mark.parametrize("rows", [0, 1, 300, 2000, 15_000])
def test_any_layout_gives_the_same_results_and_they_are_never_overwritten(rows):
    source = model("(float[N,3,129] x) => (float[N,3,129] y) { y = Neg(x) }")
    shapes = ShapeRange((0, 3, 129), (9, 3, 129), (15_000, 3, 129))
    array = noise(rows, 3, 129)
    with TrtRunner(CreateTrtGraph(source, input_shapes={"x": shapes})) as runner:
        results = [runner.infer({"x": x}) for x in laid_out(array)]
        results += runner.infer_many({"x": x} for x in laid_out(array))
        same = runner.infer({"x": np.broadcast_to(np.float32(2), array.shape)})
    for result in results:
        assert_same({"y": -array}, result)
    assert_same({"y": np.full_like(array, -2)}, same)


@pytest.mark.parametrize("length", [7, 200_000, 6_000_000])
@pytest.mark.parametrize("pinned", [False, True])
def test_a_generator_may_refill_one_buffer(length, pinned):
    def refilled(feed):
        for number in range(12):
            feed["x"][-1::-1000] = number
            yield feed

    with TrtRunner(CreateTrtGraph(model(f"(float[{length}] x) => (float[] y) {{ y = Neg(x) }}"))) as runner:
        feed = runner.pinned_inputs() if pinned else {"x": np.zeros(length, np.float32)}
        assert [set(r["y"][-1::-1000]) for r in runner.infer_many(refilled(feed))] == [{-n} for n in range(12)]
    feed["x"][:] = 1  # still memory after the block
    assert feed["x"].sum() == length


def test_pinned_inputs_are_sent_as_they_are_and_unpinned_when_dropped(driver_calls):
    from trtkit.trt.cuda import first_gpu
    from trtkit.trt.pinning import is_pinned

    shapes = ShapeRange((1, 3, 8, 8), (1, 3, 64, 64), (4, 3, 512, 512))
    with TrtRunner(CreateTrtGraph(convnet("N,3,H,W"), input_shapes={"image": shapes})) as runner, first_gpu():
        assert runner.pinned_inputs()["image"].shape == shapes.opt
        feed = runner.pinned_inputs({"image:0": shapes.max})
        assert len(runner._active().bench.pinner._unpinners) == 1
        assert is_pinned(feed["image"][3:])
        feed["image"][...] = noise(*shapes.max)
        driver_calls.clear()
        result = runner.infer(feed)
        assert [arguments[1] is feed["image"] for name, arguments in driver_calls if "HtoD" in name] == [True]
        assert_same(runner.infer({"image": noise(*shapes.max)}), result)
        with pytest.raises(ValueError, match=r"takes \[\?, 3, \?, \?\]"):
            runner.pinned_inputs({"image": (1, 4, 8, 8)})
    with first_gpu():
        assert not is_pinned(feed["image"])


@pytest.mark.parametrize("precision", ["FP32", "FP16"])
def test_a_range_keeps_a_bounded_set_of_graphs(driver_calls, precision):
    def replayed(batch):
        driver_calls.clear()
        assert_agrees(source, runner, [feeds[batch]])
        return "cuGraphLaunch" in dict(driver_calls)

    source, shapes = convnet("N,3,16,16"), ShapeRange((1, 3, 16, 16), (1, 3, 16, 16), (8, 3, 16, 16))
    feeds = {batch: {"image": noise(batch, 3, 16, 16)} for batch in (1, 2, 3)}
    with TrtRunner(
        CreateTrtGraph(source, precision=precision, input_shapes={"image": shapes}), cuda_graphs=2
    ) as runner:
        for feed in feeds.values():
            runner.warm_up(feed)
        assert [replayed(batch) for batch in (1, 2, 3, 2, 1)] == [True, True, False, True, True]
        for _ in range(10):
            runner.warm_up(feeds[3])
        assert replayed(3)
        assert replayed(1) + replayed(2) == 1


def test_a_tensor_that_only_engines_read_stays_on_the_gpu(driver_calls):
    source = model("""(float[999] x) => (float[999] y) {
        a = Tanh(x) skip = Add(a, x) small = ReduceMax<keepdims=0>(skip) away = Erf(small)
        b = Mul(skip, away) c = Tanh(b) y = Add(c, skip) }""")
    graph = CreateTrtGraph(source, exclude=["Erf"])()
    assert graph.report.engines == 2
    with TrtRunner(graph) as runner:
        assert_agrees(source, runner, [{"x": noise(999, seed=seed)} for seed in range(4)])
        driver_calls.clear()
        runner.infer({"x": noise(999)})
    copies = [(name[8:12], arguments[2]) for name, arguments in driver_calls if name.startswith("cuMemcpy")]
    assert copies == [("HtoD", 3996), ("DtoH", 4), ("DtoD", 3996), ("HtoD", 4), ("DtoD", 3996)]
