"""What the tests of model surgery share."""

import onnx

from tests.models import assert_same, infer
from trtkit import OnnxRunner


def ops(graph):
    return [node.op_type for node in graph.node]


def names(values):
    return [value.name for value in values]


def shapes(model):
    """By name: a number, a name or `None` for each size; `None` for an unknown rank."""
    return {
        value.name: [getattr(d, d.WhichOneof("value") or "", None) for d in value.type.tensor_type.shape.dim]
        if value.type.tensor_type.HasField("shape")
        else None
        for value in (*model.graph.input, *model.graph.value_info, *model.graph.output)
    }


def assert_equivalent(source, result, *feeds):
    onnx.checker.check_model(result, full_check=True)
    for feed in feeds:
        assert_same(infer(OnnxRunner(source), **feed), infer(OnnxRunner(result), **feed), 1e-6)


def with_function(source, text):
    header = '<domain: "custom", opset_import: ["": 18]>'
    source.functions.append(onnx.parser.parse_function(f"{header} {text}"))
    return source
