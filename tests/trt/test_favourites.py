import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trtkit.trt.favourites import Favourites


def serve(favourites, keys, size=lambda key: 1):
    """The share of calls that found a lane, and the keys that were given one."""
    hits, made = 0, []
    for key in keys:
        if (favourite := favourites.take(key)) is not None:
            hits, favourite.busy = hits + 1, False
        elif favourites.make_room(key, size(key)) is not None:
            favourites.add(key, key, size(key))
            made.append(key)
    return hits / len(keys), made


def test_rare_shapes_get_no_place():
    assert serve(Favourites(4, 100), list(range(5000)) * 3) == (0, [])


def test_more_shapes_than_places_do_not_churn():
    for shapes in (70, 128, 1000):
        _, made = serve(Favourites(64, 100), np.random.default_rng(0).integers(shapes, size=100_000).tolist())
        assert len(made) == 64


def test_the_places_follow_a_change_of_traffic():
    favourites = Favourites(2, 100)
    serve(favourites, [1, 2] * 50_000)
    serve(favourites, [3, 4] * 6000)
    assert serve(favourites, [3, 4] * 100) == (1, [])


def test_a_busy_lane_is_neither_shared_nor_displaced():
    favourites = Favourites(1, 100)
    serve(favourites, [1] * 9)
    assert favourites.take(1).lane == 1
    assert favourites.take(1) is None
    assert serve(favourites, [2] * 500) == (0, [])


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 300)), min_size=1, max_size=20))
def test_the_number_and_the_size_stay_bounded(runs):
    favourites = Favourites(3, 7)
    for key, calls in runs:
        serve(favourites, [key] * calls, size=int)
        sizes = [favourite.size for favourite in favourites._all]
        assert len(sizes) <= 3
        assert sum(sizes) <= 7 or len(sizes) == 1
