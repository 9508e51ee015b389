"""What a runner takes and gives back, and how it fails."""

import contextlib
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.models import assert_agrees, assert_same, convnet, model, noise, python
from trtkit import CreateTrtGraph, NoGpuError, OptionError, RunError, SaveTrtGraph, ShapeRange, TrtRunner

NEGATE = "(float[N] x) => (float[N] y) { y = Neg(x) }"
SIZES = {"x": ShapeRange((0,), (100,), (1 << 26,))}


def free_memory():
    from trtkit.trt.cuda import first_gpu

    return first_gpu().free_memory


@pytest.mark.parametrize("device", [-1, "cuda:0", 1.0, True])
def test_a_device_is_a_number(device):
    with pytest.raises(OptionError, match="the GPU's number"):
        TrtRunner(CreateTrtGraph(convnet()), device=device)


def test_a_missing_driver_is_named(without_gpu):
    with pytest.raises(NoGpuError, match=r"driver does not load|nvidia-smi"), TrtRunner(CreateTrtGraph(convnet())):
        pass


@pytest.mark.gpu
def test_a_device_that_is_not_there_names_those_that_are():
    with pytest.raises(NoGpuError, match=r"no GPU 99.* 0 \(NVIDIA"), TrtRunner(CreateTrtGraph(convnet()), device=99):
        pass


@pytest.mark.gpu
def test_a_hidden_gpu_is_named(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = """
        import trtkit
        try:
            trtkit.TrtRunner(trtkit.LoadTrtGraph("unread")).__enter__()
        except trtkit.NoGpuError as error:
            print(error)
    """
    assert "CUDA_VISIBLE_DEVICES" in python(code)


@pytest.mark.gpu
def test_leaving_the_block_frees_the_memory_even_with_a_call_in_flight():
    shape = (16, 3, 512, 512)
    runner = TrtRunner(CreateTrtGraph(convnet("N,3,H,W"), input_shapes={"image": shape}))
    feed, free, kept, threads = {"image": noise(*shape)}, [], [], threading.active_count()
    for _ in range(6):
        with pytest.raises(KeyboardInterrupt) as raised, runner:
            results = runner.infer_many([feed] * 5)
            next(results)
            runner.infer(feed, on_gpu=True)
            in_use = free_memory()
            raise KeyboardInterrupt
        kept += [results, raised]  # as a notebook does
        free.append(free_memory())
    assert free[-1] - in_use > feed["image"].nbytes
    assert free[-1] >= free[1] - (4 << 20), free  # the driver keeps some from the first two
    assert threading.active_count() <= threads
    with pytest.raises(RunError, match="closed"):
        next(results)


@pytest.mark.gpu
def test_memory_and_answers_survive_ctrl_c_at_any_moment():
    runner, random = TrtRunner(CreateTrtGraph(model(NEGATE), input_shapes=SIZES)), np.random.default_rng(0)
    arrays, free = [noise(size) for size in (5, 150_000, 2_000_000)], []
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(6):
            with runner:
                for x in arrays:
                    runner.warm_up({"x": x})
                for x in arrays * 25:
                    with pytest.raises(KeyboardInterrupt):
                        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3), 0.5)
                        while True:
                            list(runner.infer_many([{"x": x}] * 3))
                            runner.infer({"x": x})
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    assert_same({"y": x}, runner.infer({"x": -x}))
            free.append(free_memory())
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert free[-1] >= free[1] - (4 << 20), free  # the driver keeps some from the first two


@pytest.mark.gpu
def test_memory_follows_the_shapes_in_use_not_the_largest_planned():
    shapes = ShapeRange((1, 3, 8, 8), (1, 3, 64, 64), (8, 3, 4096, 4096))
    graph, before = CreateTrtGraph(convnet("N,3,H,W"), input_shapes={"image": shapes})(), free_memory()
    with TrtRunner(graph) as runner:
        runner.warm_up({"image": noise(1, 3, 64, 64)})
        assert before - free_memory() < 500 << 20


@contextlib.contextmanager
def only_free(left):
    from trtkit.trt.buffers import DeviceBuffer
    from trtkit.trt.cuda import first_gpu

    with first_gpu(), contextlib.ExitStack() as hoard:
        for size in (1 << 32, 1 << 28, 1 << 24, 1 << 21):
            while free_memory() > left + size + (2 << 20):
                hoard.callback((buffer := DeviceBuffer()).free)
                buffer.reserve(size)
        yield


@pytest.mark.gpu
def test_cuda_graphs_give_their_memory_to_a_call_that_needs_it():
    with TrtRunner(CreateTrtGraph(model(NEGATE), input_shapes=SIZES)) as runner:
        for size in range(10_000_000, 10_000_004):  # 80 MB each, and as much for any shape
            runner.warm_up({"x": np.ones(size, np.float32)})
        with only_free(20 << 20):
            assert (runner.infer({"x": np.ones(30_000_000, np.float32)})["y"] == -1).all()


@pytest.mark.gpu
@pytest.mark.parametrize("left", [0, 100 << 20])
def test_running_out_of_memory_is_an_error_and_the_runner_goes_on(left):
    wide = model("(float[1,4096] x) => (float[] y) { y = MatMul(x, w) }", w=noise(4096, 8192))
    other, large = TrtRunner(CreateTrtGraph(wide)()), {"x": noise(1 << 26)}
    with TrtRunner(CreateTrtGraph(model(NEGATE), input_shapes=SIZES)) as runner:
        with only_free(left):
            with pytest.raises(RunError, match="out of memory"):
                runner.infer(large)
            with pytest.raises(RunError, match="out of memory"), other:
                pass
        assert_same({"y": -large["x"]}, runner.infer(large))
    assert_agrees(wide, other)


@pytest.mark.gpu
def test_use_after_fork_is_an_error_and_the_parent_goes_on(tmp_path):
    SaveTrtGraph(CreateTrtGraph(model(NEGATE), input_shapes=SIZES), tmp_path / "graph")()
    code = """
        import os, sys, numpy as np, trtkit
        graph, feed = trtkit.LoadTrtGraph(sys.argv[1]), {"x": np.ones(3, "f")}
        with trtkit.TrtRunner(graph) as runner:
            runner.warm_up(feed)
            result, pinned, many = runner.infer(feed, on_gpu=True)["y"], runner.pinned_inputs(), runner.infer_many([feed] * 3)
            next(many)
            if child := os.fork():
                print(os.waitpid(child, 0)[1], runner.infer(feed)["y"].sum(), result.numpy().sum())
            else:
                for use in (lambda: runner.infer(feed), result.numpy, runner.pinned_inputs, trtkit.TrtRunner(graph).__enter__):
                    try:
                        use()
                    except trtkit.RunError as error:
                        print("spawn" in str(error), flush=True)
                print(trtkit.has_gpu(), pinned["x"].sum(), flush=True)
    """
    assert python(code, tmp_path / "graph").split() == ["True"] * 4 + ["False", "0.0", "0", "-3.0", "-3.0"]


@pytest.mark.gpu
def test_threads_share_a_runner_while_its_favourite_shapes_change():
    def work(seed):
        random = np.random.default_rng(seed)
        for call in range(600):
            x = noise(int(random.integers(6)) + call // 200 * 6, seed=call)
            np.testing.assert_array_equal(runner.infer({"x": x}, on_gpu=seed % 2)["y"], -x)

    runner = TrtRunner(CreateTrtGraph(model(NEGATE), input_shapes=SIZES), cuda_graphs=3)
    with runner, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.gpu
def test_closing_under_other_threads_ends_their_calls_with_an_error():
    def work(size):
        x = noise(size)
        with pytest.raises(RunError, match=r"closed|not active"):
            while True:
                assert_same({"y": -x}, runner.infer({"x": x}))

    runner = TrtRunner(CreateTrtGraph(model(NEGATE), input_shapes=SIZES))
    with ThreadPoolExecutor(4) as pool:
        for pause in (0.001, 0.03, 0.1, 0.3):
            with runner:
                working = pool.map(work, (1, 2, 200_000, 2_000_000))
                time.sleep(pause)
            list(working)


@pytest.mark.gpu
def test_threads_go_on_serving_after_the_main_one_has_ended(tmp_path):
    SaveTrtGraph(CreateTrtGraph(model(NEGATE), input_shapes=SIZES), tmp_path / "graph")()
    code = """
        import sys, threading, numpy as np, trtkit
        def serve():
            threading.main_thread().join()
            print({runner.infer({"x": np.ones(2_000_000, "f")})["y"].sum().item() for _ in range(20)})
        runner = trtkit.TrtRunner(trtkit.LoadTrtGraph(sys.argv[1])).__enter__()
        threading.Thread(target=serve).start()
    """
    assert python(code, tmp_path / "graph") == "{-2000000.0}"
