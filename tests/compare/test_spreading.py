import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from tests.models import convnet
from trtkit import (
    Activation,
    Comparator,
    CreateTrtGraph,
    DataLoader,
    FeedError,
    FunctionRunner,
    OnnxRunner,
    RunError,
    Runner,
)

COUNT = 40


class Logged(Runner):
    """Wrong on every seventh feed. It notes each start and end in a folder, and can kill its process once."""

    def __init__(self, folder, fatal_feed=None):
        super().__init__()
        self.folder, self.fatal_feed, self.weights = folder, fatal_feed, np.zeros(100_000)

    def note(self, what):
        with (self.folder / what).open("a") as log:
            print(os.getpid(), file=log)

    def noted(self, what):
        return sorted((self.folder / what).read_text().split())

    def run(self, feed):
        if feed["x"][0] == self.fatal_feed and not (self.folder / "killed").exists():
            self.note("killed")
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.02)
        return {"x": feed["x"] + (feed["x"][0] % 7 == 0)}

    def _activate(self, cleanup):
        self.note("started")
        cleanup.callback(self.note, "ended")
        return Activation({}, {}, self.run, check=dict)


def feeds():
    buffer = np.empty(3)
    for index in range(COUNT):
        buffer[:] = index
        yield {"x": buffer}


def verdict(result):
    return result.failures, result.iterations, {name: len(times) for name, times in result.timings.items()}


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    result = Comparator().run([FunctionRunner(dict), Logged(tmp_path_factory.mktemp("serial"))], feeds())
    assert [failure.iteration for failure in result.failures] == list(range(0, COUNT, 7))
    return verdict(result)


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("make", [lambda: ThreadPoolExecutor(4), processes], ids=["threads", "processes"])
def test_each_worker_starts_and_ends_a_runner_once_and_the_verdict_is_the_serial_one(make, serial, tmp_path):
    runner = Logged(tmp_path)
    with make() as executor:
        result = Comparator().run([FunctionRunner(lambda feed: feed), runner], feeds(), executor=executor)
        assert runner.noted("started") == runner.noted("ended") == sorted(set(runner.noted("started")))
    assert verdict(result) == serial


def test_a_dask_worker_killed_midway_changes_nothing(serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    runner = Logged(tmp_path, fatal_feed=COUNT // 2)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        result = Comparator().run([FunctionRunner(dict), runner], feeds(), executor=client.get_executor())
        started = runner.noted("started")
        assert len(started) == len(set(started)) >= 2
        assert started == sorted(runner.noted("ended") + runner.noted("killed"))
    assert verdict(result) == serial


def test_a_broken_pool_raises_and_with_isolation_a_crash_is_the_serial_failure(tmp_path):
    with processes() as executor, pytest.raises(RunError, match="isolate=True"):
        Comparator().run([FunctionRunner(dict), Logged(tmp_path, fatal_feed=3)], feeds(), executor=executor)
    runners = [FunctionRunner(dict), FunctionRunner(lambda feed: os.abort() if feed["x"][0] >= 5 else feed)]
    expected = verdict(Comparator().run(runners, feeds(), isolate=True))
    assert [failure.iteration for failure in expected[0]] == [5]
    for make in (ThreadPoolExecutor, processes):
        with make() as executor:
            assert verdict(Comparator().run(runners, feeds(), isolate=True, executor=executor)) == expected


def test_only_a_few_feeds_are_taken_ahead():
    done, ahead = [], []
    runners = [FunctionRunner(dict), FunctionRunner(lambda feed: done.append(time.sleep(0.001)) or feed)]
    data = (ahead.append(index - len(done)) or {"x": 1} for index in range(300))
    with ThreadPoolExecutor(2) as executor:
        assert Comparator().run(runners, data, executor=executor)
    assert max(ahead) <= 8


@pytest.mark.parametrize("make", [ThreadPoolExecutor, processes], ids=["threads", "processes"])
def test_workers_tell_what_data_to_make_and_what_is_wrong_with_it(make, graph_runner):
    runners = [OnnxRunner(convnet()), graph_runner(CreateTrtGraph(convnet(), precision="FP16")())]
    with make() as executor:
        assert Comparator().run(runners, DataLoader(12), executor=executor, warm_up=1)
        with pytest.raises(FeedError, match="OnnxRunner, on feed 0"):
            Comparator().run(runners, feeds(), executor=executor)
