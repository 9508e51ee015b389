"""What the contexts of one engine share, and how long each lives."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.models import assert_agrees, convnet, model, noise, python
from trtkit import CreateTrtGraph, LoadTrtGraph, SaveTrtGraph, ShapeRange, TrtRunner

pytestmark = pytest.mark.gpu


def counted(monkeypatch, owner, method):
    calls, real = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: calls.append(None) or real(*arguments))
    return calls


@pytest.fixture
def saved_identity(tmp_path, monkeypatch):
    """Of what is not negative, for a range of shapes, and with no kernels compiled."""
    monkeypatch.setenv("TRTKIT_CACHE_DIR", str(tmp_path / "cache"))
    layers = "a = MatMul(x, w) b = Relu(a) c = MatMul(b, w) y = Relu(c)"
    source = model(f"(float[1,N,384] x) => (float[1,N,384] y) {{ {layers} }}", w=np.eye(384, dtype="f")[::-1].copy())
    shapes = {"x": ShapeRange((1, 1, 384), (1, 64, 384), (1, 256, 384))}
    SaveTrtGraph(CreateTrtGraph(source, precision="FP16", input_shapes=shapes), tmp_path / "graph")()
    return tmp_path / "graph"


def test_threads_meet_new_shapes_together(saved_identity):
    code = """
        import sys, numpy as np, trtkit
        from concurrent.futures import ThreadPoolExecutor
        def is_right(call):
            x = np.random.default_rng(call).integers(9, size=(1, 1 + call // 16 * 5, 384)).astype("f")
            return np.array_equal(runner.infer({"x": x})["y"], x)
        with trtkit.TrtRunner(trtkit.LoadTrtGraph(sys.argv[1])) as runner, ThreadPoolExecutor(8) as pool:
            print(sum(pool.map(is_right, range(640))))
    """
    assert python(code, saved_identity) == "640"


def test_no_engine_is_launched_while_another_is_recorded(saved_identity, monkeypatch):
    from trtkit.trt import lane

    recorders, intrusions, capture, enqueue = [], [], lane.capture, lane.Lane._enqueue

    def slow_capture(*arguments):
        recorders.append(threading.get_ident())
        time.sleep(0.01)
        graph = capture(*arguments)
        recorders.clear()
        return graph

    def watched_enqueue(*arguments):
        intrusions.append(recorders not in ([], [threading.get_ident()]))
        return enqueue(*arguments)

    def is_right(call):
        x = np.full((1, 1 + call % 4, 384), call % 9, "f")
        if call % 50:
            return np.array_equal(unrecorded.infer({"x": x})["y"], x)
        with TrtRunner(graph) as recorded:
            recorded.warm_up({"x": x})
            return np.array_equal(recorded.infer({"x": x})["y"], x)

    monkeypatch.setattr(lane, "capture", slow_capture)
    monkeypatch.setattr(lane.Lane, "_enqueue", watched_enqueue)
    recordings, graph = counted(monkeypatch, lane, "capture"), LoadTrtGraph(saved_identity)()
    with TrtRunner(graph, cuda_graphs=0) as unrecorded, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(1000)))
    assert len(recordings) >= 20
    assert sum(intrusions) == 0


@pytest.mark.parametrize("precision", ["FP32", "FP16"])
def test_a_context_is_replaced_after_many_changes_of_shape(monkeypatch, precision):
    from trtkit.trt import engine, loaded

    monkeypatch.setattr(engine, "_MOST_CHANGES", 10)
    made = counted(monkeypatch, loaded.LoadedPlan, "new_context")
    source, shapes = convnet("N,3,16,16"), ShapeRange((1, 3, 16, 16), (1, 3, 16, 16), (8, 3, 16, 16))
    feeds = [{"image": noise(batch, 3, 16, 16)} for batch in (1, 2)]
    graph = CreateTrtGraph(source, precision=precision, input_shapes={"image": shapes})
    with TrtRunner(graph, cuda_graphs=0) as runner:
        first = [runner.infer(feed) for feed in feeds]
        for _ in range(15):
            for feed, expected in zip(feeds, first, strict=True):
                runner.warm_up(feed)  # one change and some repeats, and it waits for the new context
                np.testing.assert_equal(runner.infer(feed), expected)
        assert len(made) == 4
        assert_agrees(source, runner, feeds)


def test_later_shapes_replay_general_kernels_so_that_kernels_do_not_pile_up(monkeypatch, driver_calls):
    from trtkit.trt import engine

    monkeypatch.setattr(engine, "_LEAST_SPECIALISED", 2)
    source, shapes = convnet("N,3,16,16"), ShapeRange((1, 3, 16, 16), (1, 3, 16, 16), (8, 3, 16, 16))
    roles, real = [], engine.Lane
    monkeypatch.setattr(engine, "Lane", lambda plan, bench, role: roles.append(role) or real(plan, bench, role))
    with TrtRunner(CreateTrtGraph(source, precision="FP16", input_shapes={"image": shapes}), cuda_graphs=1) as runner:
        for batch in (1, 2, 3, 1):
            feed, made = {"image": noise(batch, 3, 16, 16)}, len(roles)
            for _ in range(400):
                if len(roles) == made:
                    runner.warm_up(feed)
            driver_calls.clear()
            assert_agrees(source, runner, [feed])
            assert "cuGraphLaunch" in dict(driver_calls)
    assert [role.specialised for role in roles if role.replays] == [True, True, False, True]


def test_an_engine_that_keeps_being_opened_keeps_its_kernels(monkeypatch):
    from trtkit.trt import kernel_cache, kernels

    source = convnet("3,3,24,24")
    graph, feed = CreateTrtGraph(source, precision="FP16")(), {"image": noise(3, 3, 24, 24)}
    if graph.program.package != "tensorrt_rtx":
        pytest.skip("only TensorRT-RTX compiles at run time")
    reads, writes = (counted(monkeypatch, kernel_cache.KernelCache, method) for method in ("read", "write"))
    results = []
    for _ in range(kernels.OPENINGS_TO_STAY + 4):
        with TrtRunner(graph) as runner:
            results.append(runner.infer(feed))
    assert len(reads) == kernels.OPENINGS_TO_STAY
    assert len(writes) <= kernels.OPENINGS_TO_STAY + 1
    np.testing.assert_equal(results, results[:1] * len(results))
    assert_agrees(source, runner, [feed])
