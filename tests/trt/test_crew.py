"""The threads behind a runner, which need no GPU."""

import threading
import time
import weakref

import numpy as np

from tests.models import python
from trtkit.trt.crew import Crew, lock_for_chores


def test_chores_are_done_in_order_and_a_failure_is_logged(caplog):
    crew, done = Crew(1, "tested"), []
    for chore in (lambda: time.sleep(0.1), lambda: done.append(1), lambda: 1 / 0, lambda: done.append(2)):
        crew.submit(chore)
    crew.wait()
    assert done == [1, 2]
    assert "ZeroDivisionError" in caplog.text
    crew.close()
    crew.submit(lambda: done.append(3))
    crew.wait()
    assert done == [1, 2]


def test_a_chore_is_dropped_once_it_is_done_and_the_threads_end_with_their_crew():
    crew, array, dropped = Crew(3, "tested"), np.ones(3), threading.Event()
    weakref.finalize(array, dropped.set)
    crew.submit(array.sum)
    del array
    assert dropped.wait(10)
    del crew
    assert "tested" not in [thread.name for thread in threading.enumerate()]


def test_waiting_releases_a_lock_that_an_interrupt_left_held():
    crew, lock, taken = Crew(1, "tested"), lock_for_chores(), []
    lock.acquire()
    lock.acquire()
    crew.submit(lambda: taken.append(lock.acquire(timeout=10)))
    crew.wait()
    assert taken == [True]


def test_a_chore_is_finished_before_python_ends():
    code = """
        import time
        from trtkit.trt.crew import Crew
        crew = Crew(1, "tested")
        crew.submit(lambda: time.sleep(0.3) or print("done"))
    """
    assert python(code) == "done"


def test_ctrl_c_at_any_moment_leaves_the_threads_at_work():
    code = """
        import contextlib, faulthandler, random, signal, numpy as np
        from trtkit.trt import copiers, crew
        faulthandler.dump_traceback_later(60, exit=True)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        copiers.THREADED_BYTES = copiers._LEAST_PIECE = 8
        team, background = copiers.Copiers(contextlib.nullcontext()), crew.Crew(1, "tested")
        piece, lock = copiers.Piece(np.zeros(12), np.ones(12)), crew.lock_for_chores()
        def take_lock():
            with lock:
                pass
        for _ in range(2000):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-4), 0.5)
                while True:
                    team.copy([piece])
                    take_lock()
                    background.submit(take_lock)
                    background.wait()
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
        piece.target[...] = 0
        team.copy([piece])
        background.wait()
        print(piece.target.sum())
    """
    assert python(code) == "12.0"
