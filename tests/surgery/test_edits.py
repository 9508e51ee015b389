import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx_ir.passes import common

from tests.models import assert_same, convnet, infer, model, noise
from tests.surgery.checks import assert_equivalent, names, ops, shapes
from trtkit import ConversionError, EditGraph, InferShapes, OnnxRunner, ShapeError

FEED = {"image": noise(1, 3, 16, 16)}


def test_weights_change_in_place_but_not_in_the_source():
    def edit(copy):
        copy.graph.initializers["w"].const_value.numpy()[...] *= 2
        copy.graph.initializers["w"].name = "renamed"
        copy.graph.initializers["b"].name = "unread"
        copy.graph[0].attributes["value"].as_tensor().numpy()[...] = 5

    text = "(float[2] x) => (float[2] y) { c = Constant<value=float[1] {1}>() y = Sum(x, w, b, c) }"
    source = model(text, w=np.float32([1, 2]), b=np.float32([10, 10]))
    before = source.SerializeToString()
    assert_same({"y": np.float32([17, 19])}, infer(OnnxRunner(EditGraph(source, edit)), x=np.zeros(2, np.float32)))
    assert source.SerializeToString() == before


def test_new_nodes_are_named_sorted_and_typed_and_the_unused_go():
    def edit(copy):
        graph = copy.graph
        half = ir.val("half", const_value=ir.tensor(np.float32(0.5)))
        graph.append(scale := ir.node("Mul", [graph.node("conv").outputs[0], half]))
        graph.node("pool").replace_input_with(0, scale.outputs[0])
        graph.outputs[:] = graph.node("flat").outputs

    result = EditGraph(convnet(), edit)()
    onnx.checker.check_model(result, full_check=True)
    assert ops(result.graph) == ["Conv", "Mul", "GlobalMaxPool", "Flatten"]
    assert (names(result.graph.initializer), shapes(result)["flat"]) == (["kernel", "bias", "half"], [1, 8])


def test_stale_shapes_are_redone():
    def edit(copy):
        copy.graph.initializers["dense"].const_value = ir.tensor(noise(8, 7))

    result = EditGraph(InferShapes(convnet()), edit)()
    onnx.checker.check_model(result, full_check=True)
    assert shapes(result)["logits"] == [1, 7]


@pytest.mark.parametrize("edit", [lambda m: m.clone(), common.NameFixPass(), lambda m: m.graph.node("relu")])
def test_an_edit_may_return_a_model_or_be_a_pass(edit):
    assert_equivalent(convnet(), EditGraph(convnet(), edit)(), FEED)


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda m: m.graph.remove(m.graph.node("relu")), ConversionError, "nothing computes 'relu'"),
        (lambda m: m.graph.remove(m.graph.node("logits")), ConversionError, "nothing computes.*'logits'"),
        (lambda m: m.graph.node("conv").replace_input_with(0, m.graph.outputs[0]), ConversionError, "cycle"),
        (lambda m: m.graph.outputs.clear(), ConversionError, "no outputs"),
        (lambda m: m.graph.node("logits").replace_input_with(0, m.graph.inputs[0]), ShapeError, "'logits'"),
        (lambda m: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_broken_edit_is_reported(edit, error, message):
    with pytest.raises(error, match=message):
        EditGraph(convnet(), edit)()


def test_a_plugin_takes_the_place_of_a_node():
    def edit(copy):
        old = copy.graph.node("relu")
        new = ir.node("Fancy", old.inputs, domain="vendor")
        ir.convenience.replace_nodes_and_values(copy.graph, old, [old], [new], old.outputs, new.outputs)

    result = EditGraph(convnet(), edit)()
    onnx.checker.check_model(result)
    assert (result.graph.node[1].op_type, result.graph.node[1].output) == ("Fancy", ["relu"])
