import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import trtkit
from tests.models import convnet, infer, model, noise
from trtkit import CreateTrtGraph, FeedError, FunctionRunner, NoGpuError, OnnxRunner, RunError, TensorSpec, TrtRunner

SOURCE = model('(float[2,3] "x:0") => (float[2,3] "y:0", float[2,3] "x:0") { "y:0" = Neg("x:0") }')
GRAPH = CreateTrtGraph(SOURCE)
SPEC = TensorSpec(np.float32, (2, 3))


@pytest.fixture(params=["Onnx", "Function", "Tf", "Cpu", pytest.param("Trt", marks=pytest.mark.gpu)])
def runner(request):
    """Every kind of runner, on a model that gives `y = -x` and `x` itself."""
    if request.param == "Function":
        buffer = np.empty((2, 3), np.float32)

        def careless(feed):
            buffer[...] = feed["x"]
            return {"y:0": np.negative(feed["x"], out=feed["x"]), "x": buffer}

        return FunctionRunner(careless, inputs={"x": SPEC})
    if request.param == "Tf":
        tf = pytest.importorskip("tensorflow")
        return trtkit.TfRunner(tf.function(lambda x: {"y": -x, "x": x}, input_signature=[tf.TensorSpec((2, 3))]))
    return OnnxRunner(SOURCE) if request.param == "Onnx" else getattr(trtkit, f"{request.param}Runner")(GRAPH)


def test_the_caller_owns_the_results_and_the_feed_is_untouched(runner):
    feeds = [noise(2, 3, seed=seed) for seed in range(5)]
    with runner:
        results = [runner.infer({"x:0" if index % 2 else "x": x}) for index, x in enumerate(feeds)]
        assert (runner.inputs, runner.outputs) == ({"x": SPEC}, {"y": SPEC, "x": SPEC})
    for seed, (x, result) in enumerate(zip(feeds, results, strict=True)):
        np.testing.assert_array_equal(x, noise(2, 3, seed=seed))
        np.testing.assert_array_equal([result["y"], result["x"]], [-x, x])
        assert all(array.flags.writeable and not np.shares_memory(array, x) for array in result.values())


def test_any_layout_gives_the_same_result(runner):
    x = noise(2, 3)
    frozen = x.copy()
    frozen.flags.writeable = False
    with runner:
        for twin in (np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2], x[::-1].copy()[::-1], frozen, x.tolist()):
            np.testing.assert_array_equal(runner.infer({"x": twin})["y"], -x)


def test_infer_many_names_a_single_feed_as_the_mistake(runner):
    with runner, pytest.raises(FeedError, match="call infer"):
        runner.infer_many({"x": noise(2, 3)})


def test_infer_many_keeps_the_order_even_with_a_reused_buffer(runner):
    def feeds():
        buffer = np.empty((2, 3), np.float32)
        for index in range(7):
            buffer[...] = index
            yield {"x": buffer}
        yield {"x": noise(4)}

    seen = []
    with runner, pytest.raises(FeedError):
        assert list(runner.infer_many([])) == []
        seen.extend(runner.infer_many(feeds()))
    assert [result["y"][0, 0] for result in seen] == [-index for index in range(7)]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"xx": noise(2, 3)}, "'xx', which is not an input. Did you mean 'x'"),
        ({"x": noise(2, 3), "extra": noise(1)}, "'extra', which is not an input"),
        ({}, "lacks 'x'"),
        ({"x": np.zeros((2, 3))}, "dtype float64, but the model takes float32"),
        ({"x": noise(3)}, "rank 2, not 1"),
        ({"x": noise(1, 3)}, "axis 0 must have size 2, not 1"),
        ({"x": [[1.0], [1.0, 2.0]]}, "not an array"),
        ({"x": None}, "cannot hold None"),
        ({"x": [[1e40] * 3] * 2}, "cannot hold"),
        (noise(2, 3), "must be a dict"),
    ],
)
def test_a_bad_feed_names_its_fault(runner, feed, message):
    with runner:
        runner.infer({"x": noise(2, 3)})
        with pytest.raises(FeedError, match=message):
            runner.infer(feed)
        assert runner.infer({"x": np.ones((2, 3), "f")})["y"].sum() == -6


def test_a_runner_works_only_inside_a_block_and_can_be_entered_again(runner):
    for _ in range(2):
        with pytest.raises(RunError, match="not active"):
            runner.infer({"x": noise(2, 3)})
        with runner:
            with runner:
                pass
            assert runner.infer({"x": np.ones((2, 3), "f")})["y"].sum() == -6


def test_threads_share_a_runner(graph_runner):
    def work(seed):
        return all(np.array_equal(runner.infer({"x": x})["y"], -x) for x in noise(50, 2, 3, seed=seed))

    with graph_runner(GRAPH) as runner, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_an_active_runner_pickles_as_an_inactive_one():
    with OnnxRunner(SOURCE, name="mine") as runner:
        twin = pickle.loads(pickle.dumps(runner))
    assert twin.name == "mine"
    assert infer(twin, x=np.ones((2, 3), "f"))["y"].sum() == -6


def test_text_may_be_str_or_bytes():
    runner = OnnxRunner(model("(string[2] x) => (string[2] y) { y = Identity(x) }"))
    for text in (["é", "b"], ["é".encode(), b"b"], np.array(["é", "b"])):
        assert infer(runner, x=text)["y"].tolist() == ["é", "b"]


def test_a_backend_failure_is_a_run_error():
    runner = OnnxRunner(model("(float[A] a, float[B] b) => (float[] y) { y = Add(a, b) }"))
    with pytest.raises(RunError, match=r"\(2,\).*\(3,\)"):
        infer(runner, a=noise(2), b=noise(3))


def test_trt_runner_without_a_gpu_points_to_cpu_runner(without_gpu):
    with pytest.raises(NoGpuError, match="CpuRunner"), TrtRunner(CreateTrtGraph(convnet())):
        pass


@pytest.mark.parametrize("runner", [OnnxRunner, lambda source: trtkit.CpuRunner(CreateTrtGraph(source))])
@pytest.mark.parametrize("gives", ["bfloat16", "float"])
def test_bfloat16_goes_in_and_comes_out(runner, gives):
    source = model(
        f"""(bfloat16[3,2] x, float scale) => ({gives}[3,2] y, float[3,2] wide) {{
            twice = Add(x, x)  cast = Cast<to=1>(twice)  wide = Mul(cast, scale)
            y = Cast<to={16 if gives == "bfloat16" else 1}>(wide)
        }}"""
    )
    x = noise(2, 3).astype(ml_dtypes.bfloat16).T
    found = infer(runner(source), x=x, scale=np.float32(4))
    assert found["y"].dtype == (x.dtype if gives == "bfloat16" else np.float32)
    for array in found.values():
        np.testing.assert_array_equal(array.astype(np.float32), x.astype(np.float32) * 8)


def test_float8_comes_out_as_its_own_type():
    source = model("(float8e4m3fn[N] x) => (float8e4m3fn[N] y) { a = Cast<to=1>(x) b = Neg(a) y = Cast<to=17>(b) }", 19)
    for values in ([0.5, -3], []):
        y = infer(OnnxRunner(source), x=np.array(values, ml_dtypes.float8_e4m3fn))["y"]
        assert (y.dtype, (-y).tolist()) == (ml_dtypes.float8_e4m3fn, values)
