import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtkit import DataLoader, OptionError, TensorSpec

DTYPES = ["float32", "float16", "float64", "uint8", "int8", "int32", "int64", "bool", "complex64", "object"]


@given(st.sampled_from(DTYPES), st.lists(st.integers(0, 4), max_size=4), st.integers(0, 99))
def test_feeds_match_their_spec_and_their_seed(dtype, shape, seed):
    inputs = {"x": TensorSpec(dtype, shape)}
    feeds = list(DataLoader(2, seed=seed, inputs=inputs))
    assert [(feed["x"].dtype, list(feed["x"].shape)) for feed in feeds] == [(dtype, shape)] * 2
    np.testing.assert_array_equal(DataLoader(2, seed=seed, inputs=inputs)[-1]["x"], feeds[1]["x"])


def test_feeds_vary_and_floats_take_both_signs():
    first, second, _ = DataLoader(shapes={"a": (100,), "b:0": (100,)})
    other_seed = DataLoader(seed=1, shapes={"a": (100,)})[0]
    assert len({feed[name].tobytes() for feed in (first, second, other_seed) for name in feed}) == 5
    assert first["a"].min() < -0.5 < 0.5 < first["a"].max()


def test_ranges_include_both_ends():
    feed = DataLoader(ranges={"ids": (3, 5)}, inputs={"ids": TensorSpec("int64", (200,))})[0]
    assert set(feed["ids"]) == {3, 4, 5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iterations": 0}, "at least 1"),
        ({"ranges": {"image": (2, 1)}}, "low <= high"),
        ({"ranges": {"image": (0, 256)}}, "does not suit uint8"),
        ({"shapes": {"imag": (1,)}}, "Did you mean 'image'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError, match=message):
        DataLoader(inputs={"image": TensorSpec("uint8", (2,))}, **options)[0]
