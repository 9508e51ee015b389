import numpy as np
import onnx
import pytest

from tests.models import assert_same, convnet, infer, model, noise
from tests.surgery.checks import names, ops, shapes, with_function
from trtkit import ExtractSubgraph, MarkOutputs, OnnxRunner, OptionError

IMAGE = noise(1, 3, 16, 16)


def run(loader, **feed):
    onnx.checker.check_model(loader(), full_check=True)
    return infer(OnnxRunner(loader), **feed)


def branching():
    source = model(
        """(float[N,4] x, bool c) => (float[N,4] y) {
            a = Neg(x) b = custom.Twice(a) left, right = Split<axis=1, num_outputs=2>(b) swapped = Concat<axis=1>(right, left)
            y = If(c) <then_branch = t () => (float[N,4] inner) { inner = Add(a, w) },
                       else_branch = e () => (float[N,4] other) { other = Neg(swapped) }> }""",
        w=noise(4),
    )
    return with_function(source, "Twice (a) => (b) { b = Add(a, a) }")


def test_marking_adds_replaces_or_takes_all():
    results = run(MarkOutputs(convnet(), ["relu:0", "conv", "logits"]), image=IMAGE)
    assert list(results) == ["logits", "relu", "conv"]
    np.testing.assert_array_equal(results["relu"], results["conv"].clip(0))
    replaced = MarkOutputs(convnet(), "relu", replace=True)()
    assert (ops(replaced.graph), names(replaced.graph.initializer)) == (["Conv", "Relu"], ["kernel", "bias"])
    assert list(run(MarkOutputs(convnet(), all=True), image=IMAGE)) == ["logits", "conv", "relu", "pool", "flat"]


def test_an_input_or_a_weight_can_be_an_output():
    results = run(MarkOutputs(convnet(), ["image", "bias"], replace=True), image=IMAGE)
    assert_same({"image": IMAGE, "bias": noise(8, seed=1)}, results)


def test_the_halves_of_a_model_give_its_answer():
    head, tail = (
        ExtractSubgraph(convnet("N,3,16,16"), outputs="relu"),
        ExtractSubgraph(convnet("N,3,16,16"), inputs="relu"),
    )
    assert (shapes(tail())["relu"], names(tail().graph.initializer)) == (["N", 8, 16, 16], ["dense"])
    assert_same(infer(OnnxRunner(convnet()), image=IMAGE), run(tail, **run(head, image=IMAGE)), 1e-6)


def test_what_a_branch_captures_is_needed_and_can_be_fed():
    with pytest.raises(OptionError, match="also depend on 'x', 'c'"):
        ExtractSubgraph(branching(), inputs="swapped")()
    part, a = ExtractSubgraph(branching(), inputs=["c", "a", "w"]), noise(2, 4)
    assert (names(part().graph.input), len(part().functions)) == (["c", "a", "w"], 1)
    assert_same({"y": a + 1}, run(part, a=a, c=np.array(True), w=np.ones(4, np.float32)))
    first = ExtractSubgraph(branching(), outputs="a")()
    assert (names(first.graph.input), len(first.functions), len(first.graph.initializer)) == (["x"], 0, 0)


def test_one_result_of_a_node_is_fed_while_the_other_is_computed():
    b, left = noise(2, 4), noise(2, 2, seed=1)
    part = ExtractSubgraph(branching(), inputs=["b", "left"], outputs="swapped")
    assert_same({"swapped": np.hstack([b[:, 2:], left])}, run(part, b=b, left=left))


@pytest.mark.parametrize(
    ("name", "message"), [("swaped", "Did you mean 'swapped'"), ("inner", "lies in a loop"), ("flip", "node.*'a'")]
)
def test_a_wrong_name_is_explained(name, message):
    (source := branching()).graph.node[0].name = "flip"
    for loader in (
        MarkOutputs(source, name),
        ExtractSubgraph(source, inputs=name),
        ExtractSubgraph(source, outputs=name),
    ):
        with pytest.raises(OptionError, match=message):
            loader()


@pytest.mark.parametrize("suffix", ["", ":0"])
def test_a_new_end_is_named_like_the_others(suffix):
    source = model(f'(float[2] "x{suffix}") => (float[2] y) {{ "a:0" = Neg("x{suffix}") y = Relu("a:0") }}')
    assert names(MarkOutputs(source, "a")().graph.output) == ["y", f"a{suffix}"]
