"""Tensors that are on the GPU already, from PyTorch and CuPy."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

from tests.models import assert_same, model, noise, sandwich
from trtkit import CreateTrtGraph, FeedError, GpuArray, OnnxRunner, ShapeRange, TrtRunner

pytestmark = pytest.mark.gpu

NEGATE = "(float[A,B,C] x) => (float[A,B,C] y) { y = Neg(x) }"
SPIN_CYCLES = 100_000_000  # about 50 ms


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def runner():
    shapes = ShapeRange((0, 1, 1), (4, 5, 6), (300, 300, 300))
    with TrtRunner(CreateTrtGraph(model(NEGATE), input_shapes={"x": shapes})) as active:
        yield active


def interface_only(array):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, owner=array)


def test_in_and_out_with_no_copy_on_the_host(runner, torch, cupy, driver_calls):
    x = noise(4, 5, 6)
    runner.warm_up({"x": x})
    tensors = [torch.tensor(x).cuda(), cupy.asarray(x)]
    driver_calls.clear()
    results = [runner.infer({"x": t}, on_gpu=True)["y"] for t in (*tensors, *map(interface_only, tensors)) * 2]
    assert {name for name, _ in driver_calls if name.startswith("cuMemcpy")} == {"cuMemcpyDtoDAsync"}
    for result in results:
        views = [torch.from_dlpack(result), torch.as_tensor(result, device="cuda")]
        views += [torch.from_dlpack(view) for view in (cupy.from_dlpack(result), cupy.asarray(result))]
        assert {view.data_ptr() for view in views} == {result.address}
        for view in views:
            np.testing.assert_array_equal(view.cpu(), -x, strict=True)
    assert len({result.address for result in results}) == len(results)
    assert_same({"y": x}, runner.infer({"x": results[0]}))


@pytest.mark.parametrize("wrap", [lambda array: array, interface_only], ids=["dlpack", "interface"])
def test_any_layout(runner, cupy, wrap):
    x = noise(70, 50, 90)
    views = [
        lambda a: a.T,
        lambda a: a[::-2, 3:, ::3],
        lambda a: a[:0],
        lambda a: a[1:2, 1:2, 1:],
        lambda a: a[:, ::-1],
    ]
    for view in views:
        assert_same({"y": -view(x)}, runner.infer({"x": wrap(view(cupy.asarray(x)))}))
    stretched = cupy.broadcast_to(cupy.asarray(x[0, :, :1]), (3, 50, 7))
    assert_same({"y": -stretched.get()}, runner.infer({"x": wrap(stretched)}))
    assert cupy.from_dlpack(runner.infer({"x": x[:0]}, on_gpu=True)["y"]).shape == (0, 50, 90)


def test_a_view_that_pytorch_negates_lazily_keeps_its_sign(runner, torch):
    x = noise(4, 5, 6)
    view = torch.tensor(x * 1j).cuda().conj().imag
    assert view.is_neg()
    assert_same({"y": x}, runner.infer({"x": view}))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool"])
def test_every_type_and_scalars(torch, dtype):
    source = model(f"({dtype}[3,4] x, float s) => ({dtype}[3,4] same, float t) {{ same = Identity(x) t = Neg(s) }}")
    x = (torch.arange(12).reshape(4, 3) % 5).to("cuda", getattr(torch, dtype)).T
    with TrtRunner(CreateTrtGraph(source)) as runner:
        for s in (torch.tensor(2.0).cuda(), torch.tensor(2.0), torch.tensor(2.0).pin_memory(), 2):
            results = runner.infer({"x": x, "s": s}, on_gpu=True)
            assert torch.from_dlpack(results["same"]).dtype == x.dtype
            assert torch.equal(torch.from_dlpack(results["same"]), x)
            assert torch.from_dlpack(results["t"]).item() == -2


@pytest.mark.parametrize("side", [False, True], ids=["default stream", "side stream"])
def test_work_queued_in_pytorch_comes_first(runner, torch, side):
    x = torch.zeros(4, 5, 6, device="cuda")
    runner.warm_up({"x": x})
    with torch.cuda.stream(torch.cuda.Stream() if side else torch.cuda.default_stream()):
        for number in range(1, 4):
            torch.cuda._sleep(SPIN_CYCLES)
            x.fill_(number)
            assert (runner.infer({"x": x if side or number % 2 else interface_only(x)})["y"] == -number).all()


@pytest.mark.parametrize("wrap", [lambda array: array, interface_only], ids=["dlpack", "interface"])
def test_work_queued_in_cupy_comes_first_and_a_generator_may_refill_its_tensor(runner, torch, cupy, wrap):
    def refilled():
        for number in range(1, 6):
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                torch.cuda._sleep(SPIN_CYCLES * (number % 2))
            x.fill(number)
            yield {"x": wrap(x)}

    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros((200, 200, 200), "f")
        results = list(runner.infer_many(refilled(), on_gpu=True))
    assert [np.unique(result["y"]).tolist() for result in results] == [[-number] for number in range(1, 6)]


def test_a_dropped_result_is_not_reused_while_another_stream_has_yet_to_read_it(runner, torch):
    x, sums = np.ones((4, 5, 6), np.float32), []
    runner.warm_up({"x": x})
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.ones(3, device="cuda").sum()
        for number in range(200):
            if number % 50 == 0:
                torch.cuda._sleep(SPIN_CYCLES)
            sums.append(torch.from_dlpack(runner.infer({"x": x * number}, on_gpu=True)["y"]).sum())
        assert [total.item() for total in sums] == [-120 * number for number in range(200)]


def test_a_result_outlives_its_runner(torch):
    with TrtRunner(CreateTrtGraph(model(NEGATE), input_shapes={"x": (2, 3, 4)})) as runner:
        view = torch.from_dlpack(runner.infer({"x": noise(2, 3, 4)}, on_gpu=True)["y"])
    gc.collect()
    np.testing.assert_array_equal(view.cpu(), -noise(2, 3, 4))


@pytest.mark.parametrize("outside", [["Erf"], ["Tanh", "Erf"], ["Add", "Erf"]])
def test_a_graph_with_steps_on_the_cpu(torch, outside):
    source, x = sandwich("middle = Erf(c)"), noise(2, 3, 3)
    with (
        TrtRunner(CreateTrtGraph(source, exclude=outside, minimum_segment_size=1)) as runner,
        OnnxRunner(source) as ort,
    ):
        result = runner.infer({"x": torch.tensor(x).cuda().mT.contiguous().mT}, on_gpu=True)["y"]
        assert isinstance(result, GpuArray)
        assert_same(ort.infer({"x": x}), {"y": result.numpy()}, 1e-4)


def test_a_result_whose_length_depends_on_the_data(torch):
    source = model("(float[5,6] x) => (int64[2,?] y) { z = Relu(x) y = NonZero(z) }")
    with TrtRunner(CreateTrtGraph(source)) as runner:
        for x in (noise(5, 6), np.zeros((5, 6), np.float32)):
            result = runner.infer({"x": x}, on_gpu=True)["y"]
            for copy in (result.numpy(), torch.from_dlpack(result).cpu()):
                np.testing.assert_array_equal(copy, np.nonzero(x > 0))


def test_a_wrong_tensor_is_refused(runner, torch):
    x = torch.zeros(4, 5, 6, device="cuda")
    for wrong, words in [(x.double(), "float64.*on the GPU"), (x[0], "rank 3"), (x.clone().requires_grad_(), "detach")]:
        with pytest.raises(FeedError, match=words):
            runner.infer({"x": wrong})


def test_what_another_library_has_queued_on_a_result_comes_first(runner, torch):
    result = runner.infer({"x": np.ones((4, 5, 6), np.float32)}, on_gpu=True)["y"]
    with torch.cuda.stream(torch.cuda.Stream()):
        for read, expected in ((result.numpy, -2), (lambda: runner.infer({"x": result})["y"], 4)):
            torch.cuda._sleep(SPIN_CYCLES)
            torch.from_dlpack(result).mul_(2)
            assert (read() == expected).all()
