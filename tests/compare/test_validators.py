import tracemalloc
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.models import noise
from trtkit import Check, Comparator, Cosine, NoInf, NoNaN, OptionError, Tolerance, TopK, Validator

X = noise(50)
FLOATS = ["float16", "float32", "float64", ">f4", "longdouble", "complex64", "complex128"]
FLOATS += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
EXACT = ["int8", "uint8", "int64", "uint64", "bool", "U3", "S3", "T", ml_dtypes.int4]
LARGE = 200_003  # several parts


def failures(reference, candidate, *validators, **options):
    return Comparator(validators or None).compare({"y": reference}, {"y": candidate}, **options).failures


@pytest.mark.parametrize("dtype", FLOATS + EXACT)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (2, 40_000)])
def test_every_dtype_and_size_passes_itself_and_fails_one_change(dtype, shape):
    reference = np.ones(shape, int).astype(dtype)
    assert not failures(reference, reference.copy(), NoNaN(), NoInf(), Tolerance(), Cosine(), TopK())
    if reference.size:
        candidate, last = reference.copy(), tuple(size - 1 for size in shape)
        candidate[last] = np.zeros((), int).astype(dtype)
        result = Comparator().compare({"y": reference}, {"y": candidate})
        (failure,) = result.failures
        assert (failure.details.wrong, failure.details.worst[0].index) == (1, last)
        assert "FAILED" in repr(result) and '"passed": false' in result.to_json()


@pytest.mark.parametrize("validator", [Tolerance(atol=9, statistic=0.5), Cosine(0), TopK()])
def test_integers_compare_exactly_under_every_validator(validator):
    assert failures([1, 2, 900], [1, 2, 901], validator)


@given(st.data(), st.sampled_from([np.float16, np.float32, np.float64]), st.floats(0, 1e3), st.floats(0, 2))
def test_any_values_get_numpys_verdict_and_the_tolerance_named_passes(data, dtype, atol, rtol):
    reference, candidate = (data.draw(arrays(dtype, 3)) for _ in range(2))
    with np.errstate(all="ignore"):
        close = np.isclose(candidate.astype(float), reference.astype(float), atol=atol, rtol=rtol)
    found = failures(reference, candidate, Tolerance(atol=atol, rtol=rtol))
    assert (found[0].details.wrong if found else 0) == np.count_nonzero(~close)
    for option in ("atol", "rtol") if found else ():
        if (value := getattr(found[0].details, f"passing_{option}")) is not None:
            assert not failures(reference, candidate, Tolerance(**{option: value}))


def test_a_limit_is_exact_where_float32_would_round():
    reference, candidate = np.float32([0]), np.float32([0.1])  # a little above 0.1
    assert failures(reference, candidate, Tolerance(atol=0.1))
    assert not failures(reference, candidate, Tolerance(atol=float(candidate[0])))
    assert not failures(np.float32([3e38]), np.float32([-3e38]), Tolerance(rtol=2))


@pytest.mark.parametrize("arrange", [np.ravel, np.transpose, lambda x: x[::-1, ::2]])
def test_details_agree_with_numpy(arrange):
    reference = noise(500, 500) + 100
    candidate = reference + noise(500, 500, seed=1) ** 3 * (noise(500, 500, seed=2) > 0)
    reference, candidate = arrange(reference), arrange(candidate)
    (failure,) = failures(reference, candidate, Tolerance(atol=0.25))
    details, error = failure.details, np.abs(candidate.astype(float) - reference)
    assert details.share == np.mean(error > 0.25)
    assert [error[element.index] for element in details.worst] == sorted(error.ravel(), reverse=True)[:5]
    for found, side in ((details.reference, reference.astype(float)), (details.candidate, candidate.astype(float))):
        assert (found.min, found.max, found.mean, found.std) == pytest.approx(
            (side.min(), side.max(), side.mean(), side.std())
        )
    histogram = details.histogram
    edges = 10.0 ** (histogram.lowest + np.arange(len(histogram.counts) + 1))
    assert (histogram.exact, list(histogram.counts)) == ((error == 0).sum(), np.histogram(error, edges)[0].tolist())
    assert error.max() <= details.passing_atol <= error.max() * 1.1
    assert f"Tolerance(atol={details.passing_atol:g})" in failure.message


@pytest.mark.parametrize("place", [0, 65_535, 65_536, LARGE - 1])
@pytest.mark.parametrize(("value", "validators"), [(np.nan, 2), (-np.inf, 2), (7, 1)])
def test_one_bad_value_is_found_anywhere(place, value, validators):
    reference = noise(LARGE)
    candidate = reference * np.float32(1.000001)
    candidate[place] = value
    found = failures(reference, candidate, precision="FP16")
    assert len(found) == validators
    assert all(f"at [{place}]" in failure.message for failure in found)


@pytest.mark.parametrize("factor", [1.00001, 2])
def test_large_arrays_are_not_copied(factor):
    reference = np.abs(noise(3000, 2000)).T + 2
    candidate = np.ascontiguousarray(reference * np.float32(factor))
    tracemalloc.start()
    assert bool(failures(reference, candidate)) == (factor == 2)
    assert tracemalloc.get_traced_memory()[1] < reference.nbytes / 3
    tracemalloc.stop()


def test_statistics_of_the_error():
    reference, candidate = np.zeros(1000), np.zeros(1000)
    candidate[:10] = 1
    for statistic, least in (("max", 1), ("mean", 0.01), (0.991, 1), (0.99, 0)):
        assert not failures(reference, candidate, Tolerance(atol=least * 1.001, statistic=statistic))
        if least:
            (failure,) = failures(reference, candidate, Tolerance(atol=least * 0.99, statistic=statistic))
            assert least <= failure.details.passing_atol <= least * 1.1
    candidate[0] = np.nan
    for statistic in ("mean", 0.5):
        assert (
            "No tolerance would pass"
            in failures(reference, candidate, Tolerance(atol=9, statistic=statistic))[0].message
        )


def test_tolerances_by_output_leave_the_others_at_the_default():
    comparator = Comparator([Tolerance(atol={"a:0": 0.2}, rtol={"b": 0.2})])
    result = comparator.compare(dict.fromkeys("abc", X), {"a": X + 0.1, "b": X * 1.1, "c": X * 1.01})
    assert [failure.output for failure in result.failures] == ["c"]
    with pytest.raises(OptionError, match="'b', which is not an output"):
        comparator.compare({"a": X}, {"a": X})


def test_rounding_may_have_a_thin_tail_but_a_fault_may_not():
    random = np.random.default_rng(0)
    reference = random.standard_normal((500, 200))
    amplified = reference + random.standard_t(3, reference.shape) * 3e-3
    assert np.abs(amplified - reference).max() > 0.15
    assert not failures(reference, amplified, precision="FP16")
    assert failures(reference, reference + (amplified - reference) / 100, precision="FP32")
    spike, column, row = (reference * (1 + noise(500, 200) * 1e-3) for _ in range(3))
    spike[3, 4] += 0.3
    column[:, 7] *= 1.15
    amplified[9] = 0
    row[5] += 0.1
    assert all(failures(reference, faulty, precision="FP16") for faulty in (spike, column, row, amplified))


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_cosine_sees_direction_alone(scale):
    reference = noise(4, 64).astype(float) * scale
    assert not failures(reference, reference * 3, Cosine(1))
    for wrong in (-reference[2], reference[2] * 0, reference[2] * np.nan, reference[2, ::-1]):
        candidate = np.concatenate([reference[:2], [wrong], reference[3:]])
        assert (
            "1 of 4 vectors is below 0.9; the vector at [2]" in failures(reference, candidate, Cosine(0.9))[0].message
        )


@given(st.integers(0, 99), st.sampled_from([0, 1, -1]), st.sampled_from([np.float32, ml_dtypes.bfloat16, np.complex64]))
def test_cosine_along_an_axis(seed, axis, dtype):
    unit = 1 + 2j if dtype is np.complex64 else 1
    a, b = ((noise(3, 4, 5, seed=seed + side) * unit).astype(dtype) for side in range(2))
    x, y = a.astype(complex), b.astype(complex)
    lowest = ((x.conj() * y).real.sum(axis) / np.linalg.norm(x, axis=axis) / np.linalg.norm(y, axis=axis)).min()
    assert not failures(a, b, Cosine(max(lowest - 1e-6, -1), axis=axis))
    assert failures(a, b, Cosine(lowest + 1e-6, axis=axis))


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([0, -1]), st.booleans())
def test_top_k_is_argsort(seed, k, axis, ordered):
    reference = noise(6, 7, seed=seed)
    candidate = reference + noise(6, 7, seed=seed + 1) * 0.03
    tops = [np.argsort(-side, axis).take(range(k), axis) for side in (reference, candidate)]
    same = np.array_equal(*(top if ordered else np.sort(top, axis) for top in tops))
    assert bool(failures(reference, candidate, TopK(k, axis=axis, ordered=ordered))) != same


@pytest.mark.parametrize(
    ("reference", "candidate", "validator", "message"),
    [
        ([1.0, 1, 0], [0.9, 1, 0], TopK(2), None),
        ([1.0, 0.99, 0], [0.9, 1, 0], TopK(margin=0.02), None),
        ([1.0, 0.99, 0], [0.9, 1, 0], TopK(), "the reference has [0] and the candidate [1]"),
        ([3.0, 2, 1], [0.0, 0, 0], TopK(), "differ in 1 of 1 rows"),
        ([3.0, 2, 1], [3, 2, np.nan], TopK(), "NaN"),
        ([[3.0], [1]], [[0.0], [9]], TopK(), "any values would pass"),
        ([[1.0, 0], [1, 0]], [[1.0, 0], [0, 1]], TopK(min_share=0.5), None),
        ([[1.0, 0], [1, 0]], [[1.0, 0], [0, 1]], TopK(min_share=0.6), "in row [1]"),
    ],
)
def test_top_k_on_ties_and_on_nothing_to_rank(reference, candidate, validator, message):
    found = failures(reference, candidate, validator)
    assert message in found[0].message if message else not found


def test_functions_and_classes_of_the_user():
    def same_sign(reference, candidate):
        return np.sign(reference) == np.sign(candidate)

    def spoil(reference, candidate):
        candidate[:] = reference

    class Callable:
        def __call__(self, reference, candidate):
            return "" if reference[0] == candidate[0] else "the first differs"

    @dataclass(frozen=True)
    class Stricter(Tolerance):
        def judge(self, reference, candidate, precision):
            return super().judge(reference, candidate, precision) and f"not good enough in {precision}"

    validators = [spoil, same_sign, Callable(), np.testing.assert_allclose, Stricter(), Check(np.allclose, outputs="y")]
    assert not failures(X, X, *validators)
    found = {failure.validator: failure.message for failure in failures(X, -X, *validators)}
    assert list(found) == ["same_sign", "Callable", "assert_allclose", "Stricter", "allclose"]
    assert (found["Callable"], found["Stricter"]) == ("the first differs", "not good enough in FP32")


def test_an_answer_that_could_mean_either_raises():
    class Boolean(Validator):
        def judge(self, reference, candidate, precision):
            return np.allclose(reference, candidate)

    for validator in (Boolean(), lambda reference, candidate: np.abs(reference - candidate).max()):
        with pytest.raises(OptionError, match="returned"):
            failures(X, -X, validator)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Tolerance(statistic=99),
        lambda: Tolerance(atol={"y": -1}),
        lambda: Cosine(1.5),
        lambda: TopK(0),
        lambda: TopK(axis=None),
        lambda: Comparator(["NoNaN"]),
        lambda: Comparator(permute={"y": (0, 2)}),
        lambda: failures(X, -X, Cosine(axis=2)),
    ],
)
def test_bad_options(make):
    with pytest.raises(OptionError):
        make()


@given(
    st.data(), array_shapes(min_dims=2, max_dims=4, max_side=3), st.booleans(), st.sampled_from(["float32", "int64"])
)
def test_the_layout_that_a_failure_names_passes(data, shape, flatten, dtype):
    values = (noise(*shape) * 1e4).astype(dtype)
    reference = values.ravel() if flatten else values
    candidate = values.transpose(data.draw(st.permutations(range(len(shape)))))
    if not np.array_equal(reference, candidate):
        (failure,) = failures(reference, candidate)
        advised = eval(failure.message[failure.message.index("Comparator(") : -len(" applies that")])
        assert advised.compare({"y": reference}, {"y": candidate})
        assert not advised.compare({"y": reference}, {"y": candidate + 1000})


def test_layouts_are_named_by_their_values_and_never_applied_unasked():
    image = noise(1, 3, 3, 3)
    assert "transposed by (0, 2, 3, 1)" in failures(image, image.transpose(0, 3, 1, 2))[0].message
    assert "reshaped to (1, 50)" in failures(X[None], X)[0].message
    assert "reshaped to (5, 10)" in failures(X.reshape(5, 10), X.reshape(10, 5))[0].message
    assert "No permutation or reshape" in failures(X.reshape(5, 10), -X.reshape(10, 5), NoNaN())[0].message
    assert failures(np.ones((4, 3)), np.ones((1, 3)))[0].validator == "Shape"
