import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import assert_agrees, engine_ops, model, noise
from trtkit import CreateTrtGraph, NoEngineError, OnnxRunner, ShapeRange
from trtkit.folding.fold import fold_constants
from trtkit.folding.propagate import Inlining
from trtkit.onnx.editing import editable_copy
from trtkit.trt.library import find_tensorrt

# TensorFlow's map_fn, with a branch on the row's length inside it.
MAP = """(float[N,W] x) => (float[] total, float[] rows) {
    shape = Shape(x) narrow = Cast<to=6>(shape) first = Gather(narrow, zero) count = Cast<to=7>(first)
    go = Less(zero, count)
    total, rows = Loop(%s, go, start) <body = turn (int64 i, bool on, float sum) => (bool again, float more, float[] out) {
        next = Add(i, one) again = Less(next, count)
        row = Gather(x, i) length = Size(row) long = Greater(length, two)
        out = If(long) <then_branch = t () => (float[] p) { half = Constant<value_float=0.5>() p = Mul(row, half) },
                        else_branch = e () => (float[] q) { q = Neg(row) }>
        part = ReduceSum<keepdims=0>(out) more = Add(sum, part)
    }>
}"""


def mapped(limit=None):
    constants = {"zero": 0, "one": 1, "two": 2, "start": np.float32(1), "limit": limit or 0}
    return model(MAP % ("limit" if limit else ""), **constants)


@given(st.integers(1, 3), st.integers(1, 4), st.booleans(), st.booleans(), st.sampled_from([None, 1, 5]))
def test_only_what_is_settled_is_inlined(batch, width, batch_known, width_known, limit):
    source = mapped(limit)
    folded = editable_copy(source)
    fold_constants(Inlining(folded), {"x": (batch if batch_known else None, width if width_known else None)})
    once = batch_known and (batch == 1 or limit == 1)
    expected = ["Loop"] if not once else [] if width_known else ["If"]
    assert [node.op_type for node in folded.graph if node.op_type in ("Loop", "If")] == expected
    assert_agrees(source, OnnxRunner(ir.to_proto(folded)), [{"x": noise(batch, width)}])


def test_a_map_over_a_batch_of_one_is_one_engine(graph_runner):
    graph = CreateTrtGraph(mapped(), input_shapes={"x": (1, 3)})()
    assert not graph.report.fallbacks
    assert "Loop" not in engine_ops(graph)
    assert_agrees(mapped(), graph_runner(graph), [{"x": noise(1, n)} for n in (3, 2, 3, 3)])


@pytest.mark.parametrize("sizes", [(3, 3, 3), (1, 3, 99)])
def test_a_branch_stays_out_only_where_its_size_varies(graph_runner, sizes):
    source = model(
        """(float[N] x) => (float[] y) {
            total = ReduceSum<keepdims=0>(x) positive = Greater(total, zero)
            y = If(positive) <then_branch = a () => (float[] p) { p = Neg(x) }, else_branch = b () => (float[] q) { q = Abs(x) }>
        }""",
        zero=np.float32(0),
    )
    shapes = ShapeRange(*((size,) for size in sizes))
    graph = CreateTrtGraph(source, input_shapes={"x": shapes}, minimum_segment_size=1, lower=False)()
    assert [fallback.op for fallback in graph.report.fallbacks] == ["If"] * (shapes.min != shapes.max)
    feeds = [{"x": noise(size, seed=seed) + sign * 5} for seed, size in enumerate(sizes * 2) for sign in (1, -1)]
    assert_agrees(source, graph_runner(graph), feeds)


def test_lower_turns_it_off():
    with pytest.raises(NoEngineError, match=r"'total' \(Loop\)"):
        CreateTrtGraph(mapped(), input_shapes={"x": (1, 3)}, lower=False)()


@pytest.mark.parametrize("ending", ["Less(largest, limit)", "Identity(on)"])
def test_a_loop_makes_all_its_turns(graph_runner, ending):
    source = model(
        """(float[3] x) => (float[] y) {
            a = Abs(x) b = Exp(a) c = Sqrt(b)
            y = Loop(most, go, c) <body = turn (int64 i, bool on, float[3] old) => (bool again, float[3] new) {
                new = Add(old, old) largest = ReduceMax<keepdims=0>(new) again = %s
            }>
        }""".replace("%s", ending),
        most=9,
        go=True,
        limit=np.float32(20),
    )
    graph = CreateTrtGraph(source)()
    assert not graph.report.fallbacks
    assert_agrees(source, graph_runner(graph))


@pytest.mark.parametrize(
    ("flag", "before"), [("start", ""), ("stop", "start = Not(stop)")], ids=["given", "from the CPU"]
)
def test_a_loop_whose_condition_is_an_input_of_its_engine(graph_runner, flag, before):
    loop = """y = Loop(most, start, x) <body = turn (int64 i, bool on, float[3] old) => (bool again, float[3] new) {
        new = Add(old, old) largest = ReduceMax<keepdims=0>(new) again = Less(largest, limit)
    }>"""
    source = model(f"(float[3] x, bool {flag}) => (float[3] y) {{ {before} {loop} }}", most=9, limit=np.float32(20))
    graph = CreateTrtGraph(source, exclude=["Not"] if before else [], minimum_segment_size=1)()
    assert len(graph.report.fallbacks) == bool(before)
    library = find_tensorrt()
    network = library.api.Builder(library.logger).create_network(0)
    parser = library.api.OnnxParser(network, library.logger)
    assert parser.parse(graph.program.steps[-1].model.content)
    assert {network.get_input(index).name for index in range(2)} == {"start", "x"}
    assert_agrees(source, graph_runner(graph), [{"x": noise(3) + 3, flag: np.array(value)} for value in (True, False)])
