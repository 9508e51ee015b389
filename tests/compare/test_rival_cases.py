"""The cases that Polygraphy passes, and must not."""

import numpy as np
import pytest

from tests.models import model, noise
from trtkit import Activation, Comparator, FeedError, FunctionRunner, OnnxRunner, OptionError, Runner, Tolerance

X = noise(50)
LOOSE = Comparator([Tolerance(atol=1e9, rtol=1)])


class Careless(Runner):
    """Copies nothing, as a user's own runner may."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def _activate(self, cleanup):
        return Activation({}, {}, self.function, check=dict)


def failed(reference, candidate, comparator=None):
    result = (comparator or Comparator()).compare(reference, candidate)
    assert not result
    return [(failure.output, failure.validator, failure.iteration) for failure in result.failures]


def test_1_inf_in_an_output():
    assert failed({"y": [1, np.inf]}, {"y": [1, np.inf]}) == [("y", "NoInf", 0)]


def test_2_no_outputs():
    assert failed({}, {}) == [(None, "Outputs", 0)]


def test_3_an_output_missing_on_one_side():
    assert failed({"a": X, "b": X}, {"a": X}) == failed({"a": X}, {"a": X, "b": X}) == [("b", "Outputs", 0)]


def test_4_outputs_pair_by_their_whole_name_alone():
    assert failed({"a": X}, {"b": X}) == [("a", "Outputs", 0), ("b", "Outputs", 0)]
    assert failed({"logits": X}, {"logits_1": X}) == [("logits", "Outputs", 0), ("logits_1", "Outputs", 0)]
    assert len(failed({"a": X, "b": -X}, {"b": X, "a": -X})) == 2


def test_5_integers_beyond_a_floats_precision():
    assert failed({"y": [2**53]}, {"y": [2**53 + 1]}, LOOSE) == [("y", "Tolerance", 0)]


def test_6_ids_get_no_relative_tolerance():
    assert failed({"y": [200000]}, {"y": [200001]}, LOOSE) == [("y", "Tolerance", 0)]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_7_a_difference_that_overflows(dtype):
    least = np.iinfo(dtype).min
    (failure,) = LOOSE.compare({"y": np.array([least], dtype)}, {"y": np.zeros(1, dtype)}).failures
    assert failure.details.worst[0].error == -least


def test_8_unequal_numbers_of_iterations():
    assert failed([{"y": X}] * 2, [{"y": X}]) == failed([{"y": X}], [{"y": X}] * 2) == [(None, "Iterations", 1)]


@pytest.mark.parametrize("count", [0, 1])
def test_9_too_few_runners(count):
    with pytest.raises(OptionError, match="two or more runners"):
        Comparator().run([FunctionRunner(dict)] * count, [{"x": X}])


@pytest.mark.parametrize("data", [[], iter([])])
def test_10_empty_data(data):
    with pytest.raises(FeedError, match="data is empty"):
        Comparator().run([FunctionRunner(dict), FunctionRunner(dict)], data)


@pytest.mark.parametrize("kind", [FunctionRunner, Careless])
def test_11_two_runners_that_return_one_buffer(kind):
    buffer = np.empty_like(X)
    runners = [kind(lambda feed, f=factor: {"y": np.multiply(feed["x"], f, out=buffer)}) for factor in (1, 2)]
    assert not Comparator().run(runners, [{"x": X}])


@pytest.mark.parametrize("kind", [FunctionRunner, Careless])
def test_12_a_runner_that_writes_to_its_input(kind):
    feed = {"x": X.copy()}
    runners = [kind(lambda feed: {"y": np.abs(feed["x"], out=feed["x"])}), kind(lambda feed: {"y": feed["x"]})]
    assert not Comparator().run(runners, [feed])
    np.testing.assert_array_equal(feed["x"], X)


def test_13_a_generator_that_reuses_its_buffer():
    buffer = np.empty_like(X)

    def feeds(*values):
        for value in values:
            buffer[:] = value
            yield {"x": buffer}

    runners = [FunctionRunner(dict), FunctionRunner(lambda feed: {"x": np.abs(feed["x"])})]
    assert [failure.iteration for failure in Comparator().run(runners, feeds(-1, 1)).failures] == [0]
    assert failed(feeds(1), feeds(2)) == [("x", "Tolerance", 0)]


def test_14_default_data_tells_x_from_relu():
    same, relu = (model(f"(float[N,8] x) => (float[N,8] y) {{ y = {op}(x) }}") for op in ("Identity", "Relu"))
    assert not Comparator().run([OnnxRunner(same), OnnxRunner(relu)])
