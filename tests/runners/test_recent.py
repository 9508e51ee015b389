from trtkit.graph.trt_graph import MOST_NEW_SHAPES
from trtkit.runners.recent import Recent


class Opened:
    def __init__(self, key, closed):
        self.key, self.closed = key, closed

    def close(self):
        self.closed.append(self.key)


def test_the_least_recently_used_is_closed_but_not_during_a_call():
    def start(key):
        return recent.start(key, lambda: Opened(key, closed), lambda opened: lambda: opened.key)

    recent, closed = Recent(), []
    unfinished = start(0)
    for key in (*range(1, MOST_NEW_SHAPES), 1, MOST_NEW_SHAPES):
        assert start(key)() == key
    assert closed == [2]
    assert unfinished() == 0
    recent.close()
    assert sorted(closed) == list(range(MOST_NEW_SHAPES + 1))
