import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import assert_agrees, backends, convnet, infer, model, noise, reasons, sandwich
from trtkit import ConversionError, CpuRunner, CreateTrtGraph, NoEngineError, OptionError, ShapeRange
from trtkit.dag import components
from trtkit.graph.partition import partition, without_engines
from trtkit.onnx.editing import editable_copy
from trtkit.onnx.opaque import is_tensorflow

MIXED = ["tensorrt", "onnxruntime", "tensorrt"]


def test_a_whole_model_is_one_engine_at_any_size(graph_runner):
    source = model("(float[3] x) => (float[3] y) { y = Relu(x) }")
    graph = CreateTrtGraph(source, minimum_segment_size=50)()
    assert (graph.report.engines, len(graph.plans), graph.report.fallbacks, graph.report.flop_share) == (1, 1, (), 1)
    assert_agrees(source, graph_runner(graph))


@pytest.mark.parametrize(
    ("filling", "shape", "culprit", "reason"),
    [
        ("middle = Det(c)", "2,3,3", "middle", "does not support Det"),
        ("middle, i = TopK(c, k)", "5000", "middle", "cannot build it.*3840"),
        ("middle = com.microsoft.QuickGelu(c)", "2,3", "middle", "QuickGelu"),
        ("w = Cast<to=11>(c) z = Exp(w) middle = Cast<to=1>(z)", "4", "z", "float64"),
        ("w = Cast<to=5>(c) middle = Cast<to=1>(w)", "4", "w", "no int16"),
    ],
)
def test_what_tensorrt_cannot_take_runs_between_two_engines(graph_runner, filling, shape, culprit, reason):
    source = sandwich(filling, shape, k=np.array([4000]))
    graph = CreateTrtGraph(source, lower="TopK" not in filling)()
    assert backends(graph) == MIXED
    assert graph.report.engines == len(graph.plans) == 2
    assert set(reasons(graph)) == set(graph.report.segments[1].nodes)
    assert re.search(reason, reasons(graph)[culprit])
    assert 0 < graph.report.flop_share < 1
    assert_agrees(source, graph_runner(graph))


@pytest.mark.parametrize(("axes", "expected"), [(8, ["tensorrt"]), (9, MIXED)])
def test_only_a_tensor_of_over_eight_axes_stays_out(graph_runner, axes, expected):
    filling = "wide = Reshape(c, many) turned = Transpose(wide) middle = Reshape(turned, few)"
    source = sandwich(filling, "2,3", many=[2, *[1] * (axes - 2), 3], few=[2, 3])
    graph = CreateTrtGraph(source)()
    assert backends(graph) == expected
    assert set(reasons(graph).values()) <= {"TensorRT has no tensors of more than 8 axes"}
    assert_agrees(source, graph_runner(graph))


@pytest.mark.parametrize(("units", "expected"), [(6, MIXED), (32, ["tensorrt"])])
def test_only_a_tiny_lstm_stays_out(graph_runner, units, expected):
    weights = {"W": noise(1, 4 * units, 4) / 4, "R": noise(1, 4 * units, units) / 8}
    source = sandwich(f"middle = LSTM<hidden_size={units}>(c, W, R)", "5,1,4", **weights)
    graph = CreateTrtGraph(source)()
    assert backends(graph) == expected
    assert_agrees(source, graph_runner(graph))


def test_a_node_that_hangs_the_builder_is_left_out(monkeypatch):
    monkeypatch.setattr("trtkit.graph.eligibility._FEWEST_RECURRENT_UNITS", 0)
    source = sandwich("middle = LSTM<hidden_size=6>(c, W, R)", "16,1,4", W=noise(1, 24, 4), R=noise(1, 24, 6))
    graph = CreateTrtGraph(source, build_timeout=1.5, cache=False)()
    assert (backends(graph), list(reasons(graph))) == (MIXED, ["middle"])
    assert "build_timeout=1.5" in reasons(graph)["middle"]
    assert_agrees(source, CpuRunner(graph))


def test_a_result_of_data_dependent_length_may_be_empty(graph_runner):
    text = """(float[6] x) => (float[?] y) {
        a = Neg(x) b = Neg(a) positive = Greater(b, zero) where = NonZero(positive)
        index = Squeeze(where, axis) picked = Gather(x, index) d = Neg(picked) y = Abs(d)
    }"""
    graph = CreateTrtGraph(model(text, zero=np.float32(0), axis=np.array([0])), lower=False)()
    assert backends(graph) == ["tensorrt", "onnxruntime"]
    assert "run time" in reasons(graph)["picked"]
    assert "At most" in str(graph.report)
    with graph_runner(graph) as runner:
        assert runner.infer({"x": np.array([1, -2, 3, 0, 0, 5], "f")})["y"].tolist() == [1, 3, 5]
        assert runner.infer({"x": np.zeros(6, "f")})["y"].shape == (0,)


def test_a_shape_given_as_an_input_stays_out(graph_runner):
    text = "(float[12] x, int64[2] shape) => (float[?,?] y) { a = Neg(x) b = Abs(a) c = Sqrt(b) y = Reshape(c, shape) }"
    graph = CreateTrtGraph(model(text))()
    assert list(reasons(graph)) == ["y"]
    assert_agrees(model(text), graph_runner(graph), [{"x": noise(12), "shape": np.array(s)} for s in ([3, 4], [6, 2])])


def test_a_shape_computed_in_one_segment_serves_another(graph_runner):
    text = """(float[N,4] x) => (float[] y) {
        a = Tanh(x) size = Shape(a) twice = Mul(size, factor) b = Hardmax(a)
        c = Tile(b, factor) d = Flatten<axis=0>(c) y = Reshape(d, twice)
    }"""
    source = model(text, factor=np.array([2, 1]))
    graph = CreateTrtGraph(
        source, exclude="Hardmax", input_shapes={"x": ShapeRange((1, 4), (2, 4), (9, 4))}, on_new_shape="error"
    )()
    assert backends(graph) == MIXED
    assert_agrees(source, graph_runner(graph), [{"x": noise(n, 4, seed=i)} for i, n in enumerate((1, 9, 9, 9, 5, 1))])


def test_a_branch_reads_a_value_from_an_earlier_segment(graph_runner):
    filling = """total = ReduceSum<keepdims=0>(x) test = Greater(total, zero)
        middle = If(test) <then_branch = t () => (float[2] p) { p = Det(c) },
                           else_branch = e () => (float[2] q) { q = Det(b) }>"""
    source = sandwich(filling, zero=np.float32(0))
    graph = CreateTrtGraph(source)()
    assert (backends(graph), list(reasons(graph))) == (MIXED, ["middle"])
    assert_agrees(source, graph_runner(graph), [{"x": noise(2, 3, 3) + offset} for offset in (1, -1)])


@pytest.mark.parametrize("pattern", ["Relu", "relu", "re*", "relu:0"])
def test_exclude_by_op_or_name(pattern):
    graph = CreateTrtGraph(convnet(), exclude=[pattern], minimum_segment_size=1)()
    assert backends(graph) == MIXED
    assert [(f.node, f.op, f.reason) for f in graph.report.fallbacks] == [("relu", "Relu", f"excluded by {pattern!r}")]
    assert_agrees(convnet(), CpuRunner(graph))


def test_an_exclusion_that_matches_nothing_is_an_error():
    with pytest.raises(OptionError, match="Did you mean 'Flatten'"):
        CreateTrtGraph(convnet(), exclude=["Flaten"])()


def test_small_islands_stay_out():
    graph = CreateTrtGraph(convnet(), exclude=["Relu"])()
    assert backends(graph) == ["onnxruntime", "tensorrt"]
    assert "minimum_segment_size=3" in reasons(graph)["conv"]
    assert graph.report.flop_share < 0.05


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (model("(float[2,2] x) => (float y) { y = Det(x) }"), {}, "does not support Det"),
        (convnet(), {"exclude": ["*"]}, "excluded by"),
        (sandwich("middle = Det(c)"), {"minimum_segment_size": 4}, "minimum_segment_size=4"),
    ],
)
def test_no_engine_is_an_error_that_says_why(source, options, cause):
    with pytest.raises(NoEngineError, match=cause):
        CreateTrtGraph(source, **options)()


def test_an_op_that_nothing_runs_is_an_error():
    with pytest.raises(ConversionError, match=r"neither TensorRT nor ONNX Runtime.*Mystery"):
        CreateTrtGraph(sandwich("middle = custom.Mystery(c)"))()


def test_outputs_that_no_node_computes(graph_runner):
    text = "(float[2] x, float[1] unused) => (float[2] y, float[2] x, float[2] w, int64[1] size) { y = Neg(x) size = Shape(x) }"
    x = noise(2)
    outputs = infer(graph_runner(CreateTrtGraph(model(text, w=noise(2, seed=1)))), x=x, unused=noise(1))
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "y": (-x).tolist(),
        "x": x.tolist(),
        "w": noise(2, seed=1).tolist(),
        "size": [2],
    }
    assert not np.shares_memory(outputs["x"], x)


@st.composite
def random_graphs(draw):
    count = draw(st.integers(2, 14))
    lines = [
        f"v{i + 1} = {draw(st.sampled_from(['Add', 'Sub', 'Max']))}(v{draw(st.integers(0, i))}, v{draw(st.integers(0, i))})"
        for i in range(count)
    ]
    outputs = ", ".join(f"float[3] v{i + 1}" for i in range(count))
    outside = draw(st.sets(st.integers(1, count), max_size=count - 1))
    return model(f"(float[3] v0) => ({outputs}) {{ {' '.join(lines)} }}"), [f"v{i}" for i in sorted(outside)]


@given(random_graphs())
def test_parts_alternate_and_only_use_earlier_results(case):
    graph = editable_copy(case[0]).graph
    parts = partition(graph, {node for node in graph if node.name in case[1]})
    assert sorted(node.name for part in parts for node in part.nodes) == sorted(node.name for node in graph)
    available = set(graph.inputs)
    for index, part in enumerate(parts):
        assert available.issuperset(part.inputs)
        assert all((node.name not in case[1]) == part.in_engine for node in part.nodes)
        assert index == 0 or part.in_engine != parts[index - 1].in_engine
        available.update(part.outputs)


@given(random_graphs(), st.data())
def test_three_backends_never_form_a_cycle(case, data):
    graph = editable_copy(case[0]).graph
    outside = {node for node in graph if node.name in case[1]}
    for node in graph:
        if node in outside and data.draw(st.booleans()):
            node.domain, node.op_type = "trtkit", "TensorFlow"
    first = partition(graph, outside)
    fewer = outside | {node for part in first if len(part.nodes) < 2 for node in part.nodes}
    for parts, left in ((first, outside), (without_engines(first, fewer), fewer)):
        available = set(graph.inputs)
        for index, part in enumerate(parts):
            assert available.issuperset(part.inputs)
            kinds = {
                "tensorflow" if is_tensorflow(n) else "onnxruntime" if n in left else "tensorrt" for n in part.nodes
            }
            assert kinds == {part.backend}
            assert index == 0 or part.backend != parts[index - 1].backend
            available.update(part.outputs)
        assert available.issuperset(graph.outputs)


@given(st.lists(st.lists(st.integers(0, 7), max_size=3), min_size=8, max_size=8))
def test_components_are_the_cycles_in_order(edges):
    reaches = np.eye(8, dtype=bool)
    for node, sources in enumerate(edges):
        reaches[node, sources] = True
    reaches = np.linalg.matrix_power(reaches, 8)
    place = {node: index for index, group in enumerate(components(dict(enumerate(edges)))) for node in group}
    for a, b in np.ndindex(8, 8):
        assert (place[a] == place[b]) == (reaches[a, b] and reaches[b, a])
        assert place[b] <= place[a] or not reaches[a, b]


def test_many_refused_nodes_in_one_long_chain_are_all_found():
    lines = (f"v{i + 1} = " + (f"Tanh(v{i})" if i % 100 else f"Mod(v{i}, v{i})") for i in range(2400))
    report = CreateTrtGraph(model(f"(float[2] v0) => (float[2] v2400) {{ {' '.join(lines)} }}")).dry_run()
    assert [fallback.node for fallback in report.fallbacks] == [f"v{i + 1}" for i in range(0, 2400, 100)]


@settings(max_examples=8)
@given(random_graphs())
def test_any_partition_gives_the_same_answers(graph_runner, case):
    assert_agrees(case[0], graph_runner(CreateTrtGraph(case[0], exclude=case[1], minimum_segment_size=1)))
