import pickle

from trtkit.data.replay import Replay


def test_it_reads_only_what_is_asked_for_and_serves_again_after_pickling():
    source = iter([0, 1, 2, 3])
    replay = Replay(source)
    assert (next(iter(replay)), next(iter(replay))) == (0, 0)
    assert list(pickle.loads(pickle.dumps(replay))) == [0, 1, 2, 3]
    assert next(source) == 1
    assert list(zip(replay, replay, strict=True)) == [(0, 0), (2, 2), (3, 3)]
