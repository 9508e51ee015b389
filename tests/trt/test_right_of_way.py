"""Launches and recordings take turns, which needs no GPU."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.models import python
from trtkit.trt.right_of_way import alone, launching


def test_launches_overlap_each_other():
    together = threading.Barrier(4, timeout=10)

    def launch(_):
        with launching():
            return together.wait()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(launch, range(4))) == [0, 1, 2, 3]


def test_nothing_overlaps_a_recording_even_from_a_new_thread():
    busy, company = [], []

    def work(kind):
        busy.append(kind)
        time.sleep(0.001)
        if kind == "recording" or "recording" in busy:
            company.append(busy.copy())
        busy.remove(kind)

    def launch():
        with launching():
            work("launch")

    def act(turn):
        if turn % 5 == 0:
            alone(lambda: work("recording"))
        elif turn % 5 == 1:
            (newcomer := threading.Thread(target=launch)).start()
            newcomer.join()
        else:
            launch()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(act, range(300)))
    assert company == [["recording"]] * 60


def test_a_recording_that_fails_lets_launches_go_on():
    with ThreadPoolExecutor(1) as pool:
        lock = pool.submit(launching).result()
        with pytest.raises(ZeroDivisionError):
            alone(lambda: 1 / 0)
        assert pool.submit(lambda: lock.acquire(timeout=10) and lock.release() is None).result()


def test_ctrl_c_at_any_moment_of_a_recording_holds_up_no_launch():
    code = """
        import random, signal
        from concurrent.futures import ThreadPoolExecutor
        from trtkit.trt.right_of_way import alone, launching
        pools = [ThreadPoolExecutor(1) for _ in range(8)]
        locks = [pool.submit(launching).result() for pool in pools]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        for _ in range(2000):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-4), 0.5)
                while True:
                    alone(int)
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
        print(sum(pool.submit(lock.acquire, False).result() for pool, lock in zip(pools, locks)))
    """
    assert python(code) == "8"
