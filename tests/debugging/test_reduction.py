import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.debugging.faulty import FEEDS, chain, overflowing_product
from tests.models import infer, model, noise
from trtkit import CpuRunner, LoadOnnx, NoInf, OnnxRunner, OptionError, RunResults, reduce_failure


def ops(source):
    return [node.op_type for node in source.graph.node]


def test_an_overflow_reduces_to_its_node_and_real_input(graph_runner):
    data = [{"x": FEEDS[0]["x"] / 100}, *FEEDS]  # the first passes
    reduced = reduce_failure(overflowing_product(), data, precision="FP16", runner=graph_runner, validators=[NoInf()])
    # A GPU may fuse the first product with the cast after it, and then overflows only on the way into the second.
    assert reduced.nodes == ("up (MatMul)",) or (graph_runner is not CpuRunner and reduced.nodes == ("y (MatMul)",))
    if "positive" in reduced.feed:
        np.testing.assert_allclose(reduced.feed["positive"], np.abs(FEEDS[0]["x"] @ noise(16, 16)), atol=1e-5)


def test_the_saved_folder_reproduces_the_failure(tmp_path):
    source = model("(float[4,16] x) => (float[4,16] y) { a = Neg(x) b = Mul(a, c) y = Abs(b) }", c=np.float32(6e4))
    source.graph.node[0].output[0] = source.graph.node[1].input[0] = "file"
    source.graph.node[1].name = "<b>\n# `"
    reduced = reduce_failure(source, FEEDS, precision="FP16", runner=CpuRunner, keep_fp32=["a"])
    reduced.save(tmp_path)
    run = subprocess.run([sys.executable, tmp_path / "reproduce.py"], capture_output=True, text=True, timeout=100)
    assert "ComparisonError" in run.stderr and "NoInf" in run.stderr
    readme = (tmp_path / "README.md").read_text()
    assert "    Node <b>\\n# ` (Mul)" in readme and f"    onnx {onnx.__version__}" in readme


def test_it_cuts_across_branches_and_keeps_the_way_of_failing(tmp_path):
    source = model(
        """(float[4,16] x) => (float[64] y, float[4,16] z) {
            a = Tanh(x)  left = Sin(a)  other = Cos(a)  more = Neg(other)  size = Size(a)
            flat = Unsqueeze(size, zero)  joined = Add(left, more)  last = Reshape(joined, flat)
            y = Relu(last)  z = Erf(a)
        }""",
        zero=np.int64([0]),
    )

    def fails(cut, feed):
        infer(OnnxRunner(cut), **feed)
        return "wanted" if {"Sin", "Add", "Reshape"} <= set(ops(cut)) else "another" * ("Tanh" in ops(cut))

    reduced = reduce_failure(source, FEEDS, fails=fails)
    assert (ops(reduced.model), reduced.failure) == (["Sin", "Add", "Reshape"], "wanted")
    assert list(reduced.feed) == ["a", "more"]
    onnx.checker.check_model(reduced.model, full_check=True)
    reduced.save(tmp_path)
    (result,) = RunResults.record(OnnxRunner(LoadOnnx(tmp_path / "model.onnx")), tmp_path / "inputs.npz")
    a = np.tanh(FEEDS[0]["x"])
    np.testing.assert_allclose(result["last"], (np.sin(a) - np.cos(a)).ravel(), atol=1e-5)


def test_a_conversion_that_raises_reduces_to_the_op_that_nothing_runs():
    source = model("(float[4,16] x) => (float[4,16] y) { a = Neg(x) b = Abs(a) c = custom.Unknown(b) y = Neg(c) }")
    reduced = reduce_failure(source, FEEDS, runner=CpuRunner)
    assert ops(reduced.model) == ["Unknown"], reduced
    np.testing.assert_array_equal(reduced.feed["b"], np.abs(FEEDS[0]["x"]))


def test_a_large_model_takes_few_trials():
    reduced = reduce_failure(chain(128, overflowing=[77]), FEEDS, fails=lambda cut, feed: "Div" in ops(cut))
    assert (reduced.nodes, reduced.original_nodes) == (("down77 (Div)",), 259)
    assert reduced.trials <= 12


def test_a_model_that_does_not_fail_is_an_error():
    with pytest.raises(OptionError, match="nothing to reduce"):
        reduce_failure(chain(1), FEEDS[:1], runner=CpuRunner)
    with pytest.raises(OptionError, match="given as fails says that the whole model passes"):
        reduce_failure(chain(1), FEEDS[:1], fails=lambda cut, feed: False)
