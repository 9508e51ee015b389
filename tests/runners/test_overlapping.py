import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtkit.runners.base import overlapped


@given(st.integers(0, 9), st.integers(0, 11), st.sampled_from([None, ValueError, KeyboardInterrupt]))
def test_results_come_in_order_and_every_call_is_finished_once(feeds, wanted, ending):
    def started():
        for index in range(feeds):
            assert index - len(finished) < 3
            begun.append(index)
            yield lambda index=index: finished.append(index) or index
        if ending:
            raise ending

    begun, finished, seen = [], [], []
    with contextlib.suppress(ValueError, KeyboardInterrupt), contextlib.closing(overlapped(started())) as results:
        seen.extend(result for _, result in zip(range(wanted), results, strict=False))
    assert finished == begun
    assert seen == list(range(len(seen)))
    assert len(seen) == min(feeds, wanted) or ending is KeyboardInterrupt


def test_a_bad_feed_is_raised_after_the_results_before_it():
    def started():
        yield lambda: 1
        raise ValueError

    results = overlapped(started())
    assert next(results) == 1
    with pytest.raises(ValueError):
        next(results)
