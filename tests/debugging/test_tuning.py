import math
import pickle
import time

import numpy as np
import pytest

from tests.debugging.faulty import FEEDS, chain, spoiling
from tests.models import assert_agrees, infer, model, noise
from trtkit import (
    ConversionError,
    CpuRunner,
    CreateTrtGraph,
    LoadTrtGraph,
    OptionError,
    SaveTrtGraph,
    Tolerance,
    TunePrecision,
)
from trtkit.trt.builder import Builder


def names(entries):
    return [entry.node for entry in entries]


def test_it_finds_pairs_that_lie_apart_and_their_names_reproduce_it(tmp_path, without_gpu):
    source = chain(12, overflowing=(2, 9))
    tuned = pickle.loads(pickle.dumps(TunePrecision(source, iter(FEEDS))))
    report = tuned().report
    assert names(report.kept_in_fp32) == ["up2", "down2", "up9", "down9"]
    assert all("'y' fails" in entry.reason for entry in report.kept_in_fp32)
    assert "not confirmed on a GPU" in str(report)
    assert_agrees(source, CpuRunner(tuned), FEEDS)

    again = CreateTrtGraph(source, "FP16", keep_fp32=names(report.kept_in_fp32))
    np.testing.assert_array_equal(*(infer(CpuRunner(graph), **FEEDS[0])["y"] for graph in (tuned, again)))
    SaveTrtGraph(tuned, tmp_path / "tuned.trtkit")()
    assert LoadTrtGraph(tmp_path / "tuned.trtkit")().report == report


def test_trials_grow_with_the_logarithm_and_build_no_engine(monkeypatch):
    builds, build = [], Builder.build
    monkeypatch.setattr(Builder, "build", lambda *call: builds.append(call[2].parse_only) or build(*call))
    for blocks in (4, 64):
        tuned = TunePrecision(chain(blocks, overflowing=[blocks // 3]), FEEDS, runner=CpuRunner)
        assert len(tuned().report.kept_in_fp32) == 2
        assert tuned.trials <= 2 * math.log2(2 * blocks + 3) + 6
    assert builds.count(False) == 2


def test_a_model_that_passes_takes_one_trial():
    tuned = TunePrecision(chain(3), FEEDS, precision="bf16", runner=CpuRunner)
    assert (tuned.trials, tuned().report.kept_in_fp32, tuned().report.precision) == (1, (), "BF16")


def test_the_result_is_confirmed_and_timed(graph_runner):
    source = chain(3, overflowing=[1])
    graph = TunePrecision(source, FEEDS, runner=graph_runner)()
    assert names(graph.report.kept_in_fp32) == ["up1", "down1"]
    assert any(f"passes on {graph_runner.__name__}, where a call takes" in line for line in graph.report.advice)
    assert_agrees(source, graph_runner(graph), FEEDS)


@pytest.mark.gpu
def test_a_gpu_is_used_unasked():
    assert "passes on TrtRunner" in " ".join(TunePrecision(chain(2), FEEDS)().report.advice)


def test_the_search_goes_on_where_the_device_disagrees():
    def in_fp16(node, graph):
        return node.name == "flip1" and node.output[0] != "flip1"  # a cast back takes over the name

    graph = TunePrecision(chain(2), FEEDS, runner=spoiling(in_fp16))()
    assert [(entry.node, entry.reason) for entry in graph.report.kept_in_fp32] == [
        ("flip1", "below FP32, 'y' fails Tolerance on Spoilt")
    ]
    assert "the search went on there" in " ".join(graph.report.advice)


def two_heads():
    """Only `exact` is judged strictly."""
    return model(
        """(float[32,64] x) => (float[32,64] rough, float[32,64] exact) {
            a = MatMul(x, u)  b = Relu(a)  rough = MatMul(b, v)
            c = Tanh(x)  exact = MatMul(c, w)
        }""",
        **{name: noise(64, 64, seed=seed) / 8 for seed, name in enumerate("uvw")},
    )


WIDE_FEEDS = [{"x": noise(32, 64, seed=seed)} for seed in range(3)]


def test_int8_is_raised_to_fp16_and_timed_beside_it(graph_runner):
    validators = [Tolerance(atol={"rough": 0.5, "exact": 1e-2})]
    report = TunePrecision(two_heads(), WIDE_FEEDS, validators, "INT8", runner=graph_runner)().report
    assert (names(report.kept_in_fp16), report.kept_in_fp32, report.arithmetic) == (["exact"], (), "INT8")
    assert any("than FP16 here" in line for line in report.advice)


def test_fp8_goes_on_to_fp32_and_says_when_it_is_slower(caplog):
    class Slow(CpuRunner):
        def infer(self, feed):
            time.sleep(0.02 * (self.precision == "FP8"))
            return super().infer(feed)

    validators = [Tolerance(atol={"rough": 1, "exact": 1e-5})]
    report = TunePrecision(two_heads(), WIDE_FEEDS, validators, "FP8", runner=Slow)().report
    assert (names(report.kept_in_fp32), report.kept_in_fp16) == (["c", "exact"], ())
    assert "FP8 is slower than FP16" in caplog.text and "FP8 is slower than FP16" in " ".join(report.advice)


def test_it_says_why_when_fp32_fails_too():
    def never(reference, candidate):
        return False

    with pytest.raises(ConversionError, match=r"even with every node in FP32, 'y' fails never on feed 0"):
        TunePrecision(chain(2), FEEDS, [never])()


def test_bad_options_raise_at_once():
    for options in ({"data": None}, {"precision": "FP4"}, {"exclud": []}, {"runner": 1}, {"validators": []}):
        with pytest.raises(OptionError):
            TunePrecision(lambda: None, **{"data": FEEDS} | options)
