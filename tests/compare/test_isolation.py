import ctypes
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import psutil
import pytest

from tests.models import convnet, noise, python
from trtkit import Comparator, CreateTrtGraph, FeedError, FileError, FunctionRunner, LoadOnnx, OnnxRunner, OptionError

FEEDS = [{"x": noise(4) * 0 + index} for index in range(3)]


def on_feed_1(action):
    def function(feed):
        if feed["x"][0] == 1:
            action()
        return feed

    return FunctionRunner(function, name="fragile")


def hang():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    ctypes.PyDLL(None).sleep(600)  # holds the GIL


def summary(result):
    return [(failure.runner, failure.iteration, failure.validator) for failure in result.failures]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    process = psutil.Process()
    children, files = set(process.children(recursive=True)), process.num_fds()
    yield lambda: process.num_fds() - files
    assert set(process.children(recursive=True)) <= children


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: ctypes.string_at(0), "Crash", "SIGSEGV"),
        (lambda: (os.write(2, b"Check failed: 0 < 0"), os.abort()), "Crash", "SIGABRT.*Check failed: 0 < 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "Crash", "SIGKILL"),
        (lambda: sys.exit(0), "Crash", "exit status 0"),
        (lambda: os.abort() if os.fork() else time.sleep(600), "Crash", "SIGABRT"),
        (hang, "Timeout", "timeout=1 s"),
        (lambda: 1 / 0, "Error", "ZeroDivisionError"),
    ],
)
def test_a_mishap_is_a_failure_that_names_the_runner_and_the_feed(action, kind, message, nothing_is_left_behind):
    runners = [FunctionRunner(dict, name="reference"), on_feed_1(action), FunctionRunner(dict, name="sound")]
    result = Comparator().run(runners, FEEDS, isolate=True, timeout=1 if kind == "Timeout" else None)
    assert summary(result) == [("fragile", 1, kind)]
    with pytest.raises(AssertionError, match=f"fragile, feed 1: {kind}: .*{message}"):
        result.raise_if_failed()
    assert [len(times) for times in result.timings.values()] == [3, 2 if kind == "Error" else 1, 3]
    assert nothing_is_left_behind() <= 0


def test_without_the_reference_nothing_more_runs():
    result = Comparator().run([on_feed_1(os.abort), FunctionRunner(dict)], FEEDS, timeout=60)
    assert (summary(result), result.iterations) == ([("fragile", 1, "Crash")], 2)


def test_a_crash_or_a_hang_at_the_start_is_a_failure_and_a_bad_model_an_error():
    sound = FunctionRunner(dict)
    result = Comparator().run([sound, OnnxRunner(lambda: os.abort())], FEEDS, isolate=True)
    assert summary(result) == [("OnnxRunner", None, "Crash")]
    result = Comparator().run([OnnxRunner(hang), sound], FEEDS, start_timeout=1)
    assert summary(result) == [("OnnxRunner", None, "Timeout")]
    with pytest.raises(FileError, match="does not exist"):
        Comparator().run([sound, OnnxRunner(LoadOnnx("missing.onnx"))], FEEDS, isolate=True)
    with pytest.raises(FeedError, match="OnnxRunner, on feed 0"):
        Comparator().run([sound, OnnxRunner(convnet())], FEEDS, isolate=True)
    lock = threading.Lock()
    with pytest.raises(OptionError, match="cannot be sent to another process"):
        Comparator().run([FunctionRunner(lambda feed: lock), sound], FEEDS, isolate=True)


def test_each_runner_has_its_own_process_and_a_built_graph_is_not_built_again(graph_runner):
    parent = os.getpid()
    graph = CreateTrtGraph(lambda: convnet() if os.getpid() == parent else os.abort(), precision="FP16")
    assert summary(Comparator().run([OnnxRunner(convnet()), graph_runner(graph)], isolate=True))[0][2] == "Crash"
    graph()
    assert Comparator().run([OnnxRunner(convnet()), graph_runner(graph)], isolate=True, warm_up=1)
    pid = [FunctionRunner(lambda feed: {"pid": os.getpid()}) for _ in range(2)]
    (failure,) = Comparator().run(pid, FEEDS[:1], isolate=True).failures
    assert len({os.getpid(), failure.details.worst[0].reference, failure.details.worst[0].candidate}) == 3


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent("""
            from trtkit import Comparator, FunctionRunner
            print("once")
            def double(feed):
                return {"y": feed["x"] * FACTOR}
            FACTOR = 2
            print(bool(Comparator().run([FunctionRunner(double)] * 2, [{"x": 1.0}], isolate=True)))
        """)
    )
    assert python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')") == "once\nTrue"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_hung_runner_ends_with_its_parent(how, tmp_path):
    code = f"""
        import ctypes, os, pathlib, subprocess
        from trtkit import Comparator, FunctionRunner
        def hang(feed):
            pids = os.getpid(), subprocess.Popen(["sleep", "600"]).pid
            pathlib.Path({str(tmp_path)!r}, "%d-%d" % pids).touch()
            ctypes.PyDLL(None).sleep(600)
        Comparator().run([FunctionRunner(hang)] * 2, [{{"x": 1}}], isolate=True)
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(code)], stderr=subprocess.DEVNULL) as parent:
        wait_until(lambda: any(tmp_path.iterdir()))
        parent.send_signal(how)
    wait_until(lambda: all(is_gone(int(pid)) for pid in next(tmp_path.iterdir()).name.split("-")))
