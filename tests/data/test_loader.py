import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import model
from trtkit import DataLoader, FeedError, OnnxRunner, OptionError, ShapeRange, TensorSpec
from trtkit.data import count_feeds, iterate_feeds

DTYPES = ["float32", "float16", "float64", "uint8", "int8", "int32", "int64", "bool", "complex64", "object"]
ML_DTYPES = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn", "int4", "uint4"]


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
        ({"values": {"imag": 1}}, "Did you mean 'image'"),
        ({"values": {"image": 1}, "ranges": {"image": (0, 1)}}, "Keep one"),
        ({"edge_cases": "yes"}, "True or False"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError, match=message):
        DataLoader(inputs={"image": TensorSpec("uint8", (2,))}, **options)[0]


def feeds_of(loader, planned=None, /, **inputs):
    feeds = list(iterate_feeds(loader, inputs, planned))
    assert count_feeds(loader, inputs, planned) == len(feeds)
    return feeds


def shapes_of(feeds, name):
    return [feed[name].shape for feed in feeds]


def test_released_values_stay_the_same():
    specs = {"f": "float32", "u": "uint8", "i": "int64", "b": "bool", "s": "object"}
    feed = DataLoader(seed=7, ranges={"i": (-5, 99.5)}, inputs={n: TensorSpec(t, (3,)) for n, t in specs.items()})[1]
    assert {name: array.tolist() for name, array in feed.items()} == {
        "f": [-0.5656178593635559, 0.6805975437164307, -0.909460186958313],
        "u": [38, 107, 171],
        "i": [90, 38, 17],
        "b": [True, False, True],
        "s": ["r", "m", "o"],
    }


def test_slices_are_lazy_loaders_that_pickle():
    loader = DataLoader(10**9, shapes={"x": (2,)}, edge_cases=True)
    part = pickle.loads(pickle.dumps(loader[5::2][1:3]))
    assert [feed["x"].tolist() for feed in part] == [loader[7]["x"].tolist(), loader[9]["x"].tolist()]
    assert loader[-2]["x"].tolist() == [1, 1]
    with pytest.raises(IndexError):
        part[2]


def test_shapes_come_from_the_option_then_the_model_then_the_plan_then_defaults():
    spec, plan = TensorSpec("float32", (None, 5, None)), [ShapeRange((1, 5, 2), (2, 5, 7), (4, 5, 9))]
    loader = DataLoader(shapes={"turns": [(1, 5, 1), (1, 5, 2)], "range": ShapeRange((1, 5, 1), (3, 5, 3), (9, 5, 9))})
    planned = {"turns": plan, "planned": plan, "rankless": plan}
    feeds = feeds_of(
        loader, planned, turns=spec, range=spec, planned=spec, default=spec, rankless=TensorSpec("f4", None)
    )
    assert shapes_of(feeds, "turns") == [(1, 5, 1), (1, 5, 2), (1, 5, 1)]
    assert [array.shape for array in feeds[1].values()][1:] == [(3, 5, 3), (2, 5, 7), (1, 5, 16), (2, 5, 7)]


@pytest.mark.parametrize("option", ["values", "shapes"])
@pytest.mark.parametrize(("given", "ends"), [([2, 3], []), (ShapeRange((1, 1), (2, 3), (4, 6)), [[1, 1], [4, 6]])])
def test_a_shape_tensor_runs(option, given, ends):
    runner = OnnxRunner(model("(float[1] x, int64[2] size) => (float[?,?] y) { y = Expand(x, size) }"))
    with runner:
        feeds = DataLoader(1, edge_cases=True, inputs=runner.inputs, **{option: {"size:0": given}})
        assert [list(runner.infer(feed)["y"].shape) for feed in feeds] == [[2, 3]] * 6 + ends


def test_sizes_that_can_be_the_shape_are_the_shape():
    spec = TensorSpec("int32", (1,))
    assert DataLoader(shapes={"k": (5,)}, inputs={"k": spec})[0]["k"].tolist() == [5]
    assert DataLoader(shapes={"k": (1,)}, ranges={"k": (7, 7)}, inputs={"k": spec})[0]["k"].tolist() == [7]


def test_values_fill_and_are_not_shared():
    loader = DataLoader(values={"mask": 1, "text": ["a"]}, shapes={"mask": (2, 2)})
    first, second, _ = feeds_of(loader, mask=TensorSpec("bool", (None, None)), text=TensorSpec(object, None))
    first["mask"][:] = False
    assert (second["mask"].dtype, second["mask"].tolist(), second["text"].tolist()) == (bool, [[True] * 2] * 2, ["a"])
    with pytest.raises(FeedError, match=r"'k' takes int32, which cannot hold 1\.5"):
        feeds_of(DataLoader(values={"k": 1.5}), k=TensorSpec("int32", ()))


def test_ranges_by_element():
    loader = DataLoader(60, ranges={"size": ([1, 10], [2, 12])}, edge_cases=True)
    sizes = [tuple(feed["size"]) for feed in feeds_of(loader, size=TensorSpec("int64", (2,)))]
    assert set(sizes) == {(a, b) for a in (1, 2) for b in (10, 11, 12)}
    with pytest.raises(OptionError, match=r"does not suit the input's shape \(3,\)"):
        feeds_of(loader, size=TensorSpec("int64", (3,)))


@pytest.mark.parametrize("dtype", [*DTYPES, "uint64", "complex128", "U4", *ML_DTYPES])
def test_defaults_suit_every_dtype(dtype):
    spec = TensorSpec(getattr(ml_dtypes, dtype, dtype), (300,))
    feeds = [feed["x"] for feed in feeds_of(DataLoader(1, edge_cases=True), x=spec)]
    assert {(array.dtype, array.shape) for array in feeds} == {(spec.dtype, spec.shape)}
    assert len(set(feeds[0].tolist())) > 1
    if spec.dtype.kind not in "OU":
        assert np.isfinite(np.stack(feeds).astype(complex)).all()
        assert set(feeds[5].tolist()) >= {feeds[3].tolist()[0], feeds[4].tolist()[0]}


@pytest.mark.parametrize(
    ("dtype", "bounds", "expected"),
    [
        ("float32", (-1, 1), [0.5, 0, -1, 1]),
        ("uint8", (0, 255), [128, 0, 0, 255]),
        ("int32", (3, 9), [6, 3, 3, 9]),
        ("int64", (-(2**63), 2**63 - 1), [2**62, 0, -(2**63), 2**63 - 1]),
        ("uint64", (1, 2**64 - 1), [2**63, 1, 1, 2**64 - 1]),
    ],
)
def test_edge_values(dtype, bounds, expected):
    feeds = feeds_of(DataLoader(1, ranges={"x": bounds}, edge_cases=True), x=TensorSpec(dtype, (64,)))
    assert [set(feed["x"].tolist()) for feed in feeds[1:]] == [*({value} for value in expected), set(bounds)]


@given(st.sampled_from(["float16", "float32", "float64", "bfloat16", "int16"]), st.floats(-99, 99), st.floats(1, 99))
def test_edge_cases_stay_in_range(dtype, low, width):
    shapes = {"x": ShapeRange((0,), (9,), (500,))}
    loader = DataLoader(1, shapes=shapes, ranges={"x": (low, low + width + 0.1)}, edge_cases=True)
    for feed in feeds_of(loader[1:], x=TensorSpec(getattr(ml_dtypes, dtype, dtype), (None,))):
        assert all(low <= value <= low + width + 0.1 for value in feed["x"].astype(float))


SPAN = [ShapeRange((1, 2), (2, 8), (4, 32))]
LISTED = [ShapeRange.covering([shape]) for shape in [(1, 8), (1, 16), (2, 16)]]


@pytest.mark.parametrize(
    ("shapes", "planned", "ends"),
    [
        ({}, (SPAN, SPAN), [(1, 2), (4, 32)]),
        ({}, (LISTED, LISTED), [(1, 16), (2, 16)]),
        ({}, (LISTED, [ShapeRange((1, 8), (1, 8), (2, 16))]), [(2, 16)]),
        ({"ids": ShapeRange((1, 4), (2, 8), (3, 9))}, (SPAN, SPAN), [(1, 4), (3, 9)]),
        ({"ids": (2, 8)}, (SPAN, SPAN), []),
    ],
)
def test_inputs_move_together_to_the_ends_of_their_shapes(shapes, planned, ends):
    spec, planned = TensorSpec("int32", (None, None)), dict(zip(["ids", "mask"], planned, strict=True))
    feeds = feeds_of(DataLoader(1, shapes=shapes, edge_cases=True), planned, ids=spec, mask=spec)
    assert shapes_of(feeds[6:], "ids") == shapes_of(feeds[6:], "mask") == ends
