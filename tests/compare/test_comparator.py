import os
import pty
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.models import convnet, noise
from trtkit import (
    Comparator,
    CpuRunner,
    CreateTrtGraph,
    DataLoader,
    FeedError,
    FunctionRunner,
    NoInf,
    NoNaN,
    OnnxRunner,
    OptionError,
    ShapeRange,
    Tolerance,
    TrtkitError,
)

X = noise(50)


def verdicts(reference, candidate, validators=None, **options):
    result = Comparator(validators).compare({"y": reference}, {"y:0": candidate}, **options)
    assert bool(result) == (not result.failures)
    return [failure.validator for failure in result.failures]


@given(*[arrays(np.float32, 4, elements=st.floats(-4, 4, width=32))] * 2, st.floats(0, 4), st.floats(0, 1))
def test_tolerance_is_numpys_isclose(reference, candidate, atol, rtol):
    close = np.allclose(candidate.astype(float), reference.astype(float), atol=atol, rtol=rtol)
    assert (verdicts(reference, candidate, [Tolerance(atol=atol, rtol=rtol)]) == []) == close


@pytest.mark.parametrize(
    ("reference", "candidate", "expected"),
    [
        (X, X * (1 + 1e-6), []),
        (X, X * 1.01, ["Tolerance"]),
        (X * 1e-6, X * -1e-6, ["Tolerance"]),
        (X * 1e6, X * 1e6 + 1, []),
        ([0.0, 1.0], [1e-9, 1.0], []),
        ([-1e9, 1.0, 2.0], [-1e9, 1.0, 3.0], ["Tolerance"]),
        ([np.inf], [np.inf], ["NoInf"]),
        ([np.inf], [1.0], ["NoInf", "Tolerance"]),
        ([np.nan], [np.nan], ["NoNaN", "Tolerance"]),
        (1.0, np.nan, ["NoNaN", "Tolerance"]),
        ([2**53], [2**53 + 1], ["Tolerance"]),
        (np.uint64(2**63), np.int64(2**63 - 1), ["Tolerance"]),
        ([200000], [200001], ["Tolerance"]),
        (np.int32(-(2**31)), np.int32(0), ["Tolerance"]),
        (np.int32(7), np.int64(7), []),
        ([True], [False], ["Tolerance"]),
        (["é"], ["é".encode()], []),
        ("a", "b", ["Tolerance"]),
        ([1j], [-1j], ["Tolerance"]),
        (np.array([np.nan], ml_dtypes.bfloat16), np.ones(1, ml_dtypes.bfloat16), ["NoNaN", "Tolerance"]),
        (np.zeros((0, 4)), np.zeros((0, 4)), []),
        (np.ones((1, 3)), np.ones(3), ["Shape"]),
        ([1], [1.0], ["Type"]),
    ],
)
def test_default_verdicts(reference, candidate, expected):
    assert verdicts(reference, candidate) == expected


def test_the_default_tolerance_follows_the_precision():
    assert verdicts(X, X * 1.005, precision="fp16") == []
    assert verdicts(X, X * 1.005) == verdicts(X, X * 1.03, precision="FP16") == ["Tolerance"]


@given(st.integers(0, 999), st.sampled_from([0.3, 0.9]), st.sampled_from([1e4, 1e9]))
def test_a_mask_excuses_no_error_beside_it(seed, share, depth):
    mask = np.random.default_rng(seed).random(400) < share
    logits, rounding = noise(400, seed=seed), 1 + noise(400, seed=seed + 1) * 1e-3
    assert verdicts(logits - mask * depth, (logits - mask * depth) * rounding, precision="FP16") == []
    assert verdicts(logits - mask * depth, (-logits - mask * depth) * rounding, precision="FP16") == ["Tolerance"]


def test_coordinates_excuse_no_lost_scores_and_an_offset_no_lost_signal():
    rows = np.random.default_rng(0).random((200, 6)) * [640, 640, 640, 640, 1, 1]
    rounded = rows * (1 + noise(200, 6) * 1e-3)
    assert verdicts(rows, rounded, precision="FP16") == verdicts(X + 100, np.float16(X + 100)) == []
    assert verdicts(rows, rounded * [1, 1, 1, 1, 0, 0], precision="FP16") == ["Tolerance"]
    assert verdicts(X + 100, X * 0 + 100, precision="FP16") == ["Tolerance"]


@given(st.integers(0, 999), st.sampled_from([10, 100, 5000]), st.sampled_from([1e-6, 1, 1e3]))
def test_rounding_passes_at_any_scale(seed, size, scale):
    reference = noise(size, seed=seed) * scale
    assert verdicts(reference, reference + noise(size, seed=seed + 1) * scale * 2e-3, precision="FP16") == []


def test_probabilities_may_move_as_far_as_their_logits():
    def softmax(logits):
        return np.exp(logits) / np.exp(logits).sum()

    logits = X * 4
    scores = [1 / (1 + np.exp(9 - logits - shift)) for shift in (0, noise(50, seed=1) * 0.03)]
    assert verdicts(*scores, precision="FP16") == []
    assert verdicts(softmax(logits), softmax(logits + noise(50, seed=1) * 0.03), precision="FP16") == []
    assert verdicts(softmax(logits), softmax(logits + noise(50, seed=1) * 0.5), precision="FP16") == ["Tolerance"]


def test_a_failure_says_where_and_how_much():
    result = Comparator().compare([{"y": X}, {"y": [[1.0, 2.0]]}], [{"y": X}, {"y": [[1.0, 2.5]]}])
    (failure,) = result.failures
    assert (failure.output, failure.validator, failure.iteration) == ("y", "Tolerance", 1)
    assert "1 of 2 values" in failure.message
    with pytest.raises(AssertionError, match=r"at \[0, 1\] the reference has 2.0 and the candidate 2.5") as raised:
        result.raise_if_failed()
    assert isinstance(raised.value, TrtkitError)


def test_validators_can_be_limited_but_every_output_needs_one():
    reference, candidate = {"a": X, "b": X}, {"a": X, "b": X + 1}
    assert Comparator([Tolerance(outputs=["a:0"]), NoNaN(), NoInf(outputs="b")]).compare(reference, candidate)
    assert [f.output for f in Comparator([Tolerance(outputs="a")]).compare(reference, candidate).failures] == ["b"]
    with pytest.raises(OptionError, match="Did you mean 'a'"):
        Comparator([Tolerance(outputs="aa")]).compare(reference, candidate)


def test_a_comparison_of_nothing_raises():
    runner = OnnxRunner(convnet())
    attempts = [
        lambda: Comparator([]),
        lambda: Comparator([NoNaN]),
        lambda: Tolerance(atol=float("nan")),
        lambda: Comparator().compare([], []),
        lambda: Comparator().run([runner, runner], timeout=0),
        lambda: Comparator().run([runner, runner], executor="dask"),
        lambda: Comparator().run([FunctionRunner(dict), FunctionRunner(dict)]),
    ]
    for attempt in attempts:
        with pytest.raises(TrtkitError):
            attempt()


def test_a_planted_fault_is_caught_and_the_runner_is_named(graph_runner):
    faulty = convnet()
    faulty.graph.node[0].input.pop()  # the bias
    good, bad = (CreateTrtGraph(source, precision="FP16") for source in (convnet(), faulty))
    result = Comparator().run([OnnxRunner(convnet()), graph_runner(good, name="good"), graph_runner(bad, name="bad")])
    assert {(failure.runner, failure.iteration) for failure in result.failures} == {("bad", i) for i in range(3)}


def test_default_data_fits_the_planned_shapes():
    source, shapes = convnet("N,3,H,W"), ShapeRange((2, 3, 8, 8), (3, 3, 9, 9), (4, 3, 12, 12))
    graph = CreateTrtGraph(source, input_shapes={"image": shapes}, on_new_shape="error")
    assert Comparator().run([OnnxRunner(source), CpuRunner(graph)])


def test_warm_up_and_timings():
    calls = []
    runners = [FunctionRunner(lambda feed: calls.append(1) or feed), FunctionRunner(dict)]
    result = Comparator().run(runners, DataLoader(4, shapes={"x": (2,)}), warm_up=2)
    assert len(calls) == 6
    assert {name: len(times) for name, times in result.timings.items()} == {
        "FunctionRunner #1": 4,
        "FunctionRunner #2": 4,
    }


def test_a_bad_feed_is_placed():
    runners = [OnnxRunner(convnet(), name="first"), OnnxRunner(convnet())]
    with pytest.raises(FeedError, match="first, on feed 1"):
        Comparator().run(runners, [{"image": noise(1, 3, 16, 16)}, {"image": noise(3)}])


def test_a_sigmoid_may_be_rough_near_zero_only_beside_real_scores():
    scores = np.full(100_000, 1e-7, np.float32)
    for best, passes in ((0.9, True), (5e-6, False)):
        scores[0] = best
        assert bool(Comparator().compare({"y": scores}, {"y": np.where(scores < 2e-7, 0, scores)})) == passes


@pytest.mark.parametrize("factor", [1, 2])
def test_feeds_stream(factor):
    runners = [FunctionRunner(dict), FunctionRunner(lambda feed: {"x": feed["x"] * factor})]
    tracemalloc.start()
    result = Comparator().run(runners, ({"x": np.ones(25_000, np.float32)} for _ in range(500)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.iterations, len(result.failures)) == (500, 500 * (factor - 1))
    assert peak < 3e6  # of 50 MB


def test_edge_cases_reach_the_ends_of_the_planned_shapes(graph_runner):
    source, shapes, seen = convnet("N,3,H,W"), ShapeRange((2, 3, 8, 8), (3, 3, 9, 9), (4, 3, 12, 12)), set()
    graph = CreateTrtGraph(source, input_shapes={"image": shapes}, on_new_shape="error")
    with OnnxRunner(source) as onnx:
        reference = FunctionRunner(lambda feed: seen.add(feed["image"].shape) or onnx.infer(feed))
        assert Comparator().run([reference, graph_runner(graph)], DataLoader(1, edge_cases=True))
    assert seen == {shapes.min, shapes.opt, shapes.max}


def test_progress_shows_only_on_a_terminal():
    code = """if True:
        import time
        from trtkit import Comparator, FunctionRunner
        Comparator().run([FunctionRunner(lambda feed: time.sleep(0.3) or feed)] * 2, [{"x": 1}] * 3)
    """
    command, (screen, terminal) = [sys.executable, "-c", code], pty.openpty()
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    shown = os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)
    assert b"Comparing" in shown and b"/3" in shown


def test_a_runner_that_runs_dry_does_not_end_the_data():
    replies = iter([{"x": X}])
    with pytest.raises(RuntimeError, match="StopIteration"):
        Comparator().run([FunctionRunner(dict), FunctionRunner(lambda feed: next(replies))], [{"x": X}] * 2)


@pytest.mark.parametrize("value", [None, {"a": X}, np.array([np.inf], object), np.array([X, X[:3]], object)])
def test_objects_are_not_taken_for_results(value):
    assert verdicts(value, value) == ["Type"]


def test_a_mask_does_not_lift_the_limit_on_the_mean():
    assert verdicts(np.r_[X, -1e9], np.r_[-X, -1e9], [Tolerance(statistic="mean")]) == ["Tolerance"]


@pytest.mark.parametrize("place", [0, 150])
def test_a_lone_value_near_zero_gets_the_scale_of_the_other_feeds(place):
    values = noise(200, 1)
    values[place] = 1e-4
    for error, failed in ((2e-4, []), (2e-2, [place])):
        candidate = [{"y": value + error * (index == place)} for index, value in enumerate(values)]
        result = Comparator().compare([{"y": value} for value in values], candidate, precision="FP16")
        assert [failure.iteration for failure in result.failures] == failed
    assert verdicts(values[place], values[place] + 2e-4, precision="FP16") == ["Tolerance"]
