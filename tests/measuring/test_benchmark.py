import itertools
import json
import time

import numpy as np
import pytest

from benchmarks.timing import milliseconds
from tests.models import convnet, noise
from trtkit import Activation, CreateTrtGraph, FeedError, OnnxRunner, OptionError, Runner, benchmark
from trtkit.measuring.turns import EachCall, by_calls, take_turns

FEED = {"x": noise(2)}


class Sleeper(Runner):
    """Takes `seconds(feed)`, and notes each feed just as it came."""

    def __init__(self, seconds=lambda feed: 0, name=None, log=None):
        super().__init__(name=name)
        self.seconds, self.log = seconds, [] if log is None else log

    def _activate(self, cleanup):
        def run(feed):
            self.log.append((self.name, feed["x"]))
            if seconds := self.seconds(feed):
                time.sleep(seconds)
            return {}

        return Activation({}, {}, run, check=lambda feed: feed)


def test_a_converted_graph_beside_its_source(graph_runner, tmp_path):
    runners = [OnnxRunner(convnet()), graph_runner(CreateTrtGraph(convnet()), name="<b>\x1b")]
    result = benchmark(runners, seconds=0.1)
    assert (list(result.timings), result.feeds) == (["OnnxRunner", "<b>\x1b"], 3)
    for timing in result.timings.values():
        assert 0 < timing.min <= timing.median <= timing.p90 <= timing.p99 <= timing.max
        assert len(timing.latencies) == timing.calls
    result.save(tmp_path / "a.JSON")
    saved = json.loads((tmp_path / "a.JSON").read_text())
    assert (saved["format"], saved["timings"]["<b>\x1b"]["p99"]) == (1, result["<b>\x1b"].p99)
    result.save(tmp_path / "a.html")
    for html in (result._repr_html_(), (tmp_path / "a.html").read_text()):
        assert "&lt;b&gt;\\x1b" in html
        assert "<b>" not in html
    assert "<b>\\x1b" in str(result)
    with pytest.raises(OptionError, match=r"\.json or \.html"):
        result.save(tmp_path / "a.txt")
    with pytest.raises(OptionError, match="Did you mean 'OnnxRunner'"):
        result["Onnx"]


def test_percentiles_and_throughput():
    feeds = [{"x": np.float32([0.06 if index == 7 else 0.002])} for index in range(20)]
    timing = benchmark(Sleeper(lambda feed: float(feed["x"][0])), feeds, calls=40)["Sleeper"]
    assert 0.002 <= timing.median <= timing.p90 < 0.06 <= timing.p99
    assert timing.calls == 40
    assert 20 < timing.throughput <= 20 / (0.06 + 19 * 0.002)


def test_neither_making_data_nor_a_new_shape_is_timed():
    met = set()

    def compiling(feed):
        is_new = feed["x"].shape not in met
        met.add(feed["x"].shape)
        return 0.2 * is_new

    def feeds():
        for size in (1, 1, 2, 3):
            time.sleep(0.2)
            yield {"x": noise(size)}

    result = benchmark([Sleeper(compiling)], feeds(), calls=8)
    assert result["Sleeper"].max < 0.2
    assert result["Sleeper"].throughput > 8 / 0.2
    assert "3 shapes" in str(result)


def test_runners_take_turns_and_get_the_same_mix_of_feeds():
    log, feeds = [], [{"x": np.float32([index])} for index in range(7)]
    runners = [Sleeper(lambda feed: 0.005, log=log), Sleeper(log=log)]
    result = benchmark(runners, feeds, seconds=0.05, warm_up=0)
    slow, fast = result.timings.values()
    assert list(result.timings) == ["Sleeper #1", "Sleeper #2"]
    assert slow.calls == 14 < fast.calls
    assert fast.calls % 7 == 0
    log.clear()
    benchmark([Sleeper(name=name, log=log) for name in "ab"], feeds, calls=20, warm_up=0)
    assert "".join(name for name, _ in log[:40]) == "aabb" * 10


def test_feeds_reach_the_runner_untouched():
    class OnTheGpu:
        shape, dtype = (2,), "float32"

        def __array__(self, *_, **__):
            raise AssertionError("converted")

    values, runner = [OnTheGpu(), noise(2)], Sleeper()
    benchmark(runner, [{"x": value} for value in values], calls=4)
    assert {id(value) for _, value in runner.log} == set(map(id, values))


def test_memory_is_bounded():
    result = benchmark(Sleeper(), itertools.repeat(FEED), calls=1)
    assert (result.feeds, "Only the first 32 feeds" in str(result)) == (32, True)
    huge = {"x": np.broadcast_to(np.uint8(0), 400 << 20)}
    assert benchmark(Sleeper(), itertools.repeat(huge), calls=1).feeds == 2
    clock = EachCall(id)
    take_turns({"id": clock}, [0], 2, by_calls(500_000, 2))
    assert (clock.calls, 40_000 < len(clock.kept) <= 100_000) == (500_000, True)


@pytest.mark.parametrize("warm_up", [0, 1])
def test_an_error_names_its_runner(warm_up):
    runners = [Sleeper(), OnnxRunner(convnet(), name="second")]
    with pytest.raises(FeedError, match=r"^second.*not an input"):
        benchmark(runners, FEED, warm_up=warm_up)
    assert all(runner._activation is None for runner in runners)


@pytest.mark.parametrize(
    "options",
    [{"runners": []}, {"runners": "m.onnx"}, {"calls": 0}, {"seconds": 0}, {"calls": 1, "seconds": 1}, {"data": 1}],
)
def test_bad_options(options):
    with pytest.raises(OptionError):
        benchmark(**{"runners": Sleeper(), "data": FEED, **options})


def test_the_benchmarks_timer_drops_its_first_round():
    waits = iter([0.2, 0.2, *[0.001] * 6])
    times = milliseconds({"a": lambda feed: time.sleep(next(waits))}, [FEED], calls=2, rounds=3)["a"]
    assert (len(times), times.min() >= 1, times.max() < 200) == (6, True, True)
