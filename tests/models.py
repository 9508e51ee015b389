"""Small ONNX models, and ways to check them."""

import dataclasses
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import onnx.parser

from trtkit import Comparator, OnnxRunner, TrtGraph


def model(text, opset=18, **weights):
    """A model from ONNX's text syntax. Each node is named after its first output."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "custom": 1]>'
    parsed = onnx.parser.parse_model(f"{header} test {text}")
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    for node in parsed.graph.node:
        node.name = node.output[0]
    return parsed


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def convnet(shape="1,3,16,16", seed=0):
    return model(
        f"""(float[{shape}] image) => (float[?,5] logits) {{
            conv = Conv<pads=[1,1,1,1]>(image, kernel, bias)
            relu = Relu(conv)
            pool = GlobalMaxPool(relu)
            flat = Flatten(pool)
            logits = MatMul(flat, dense)
        }}""",
        kernel=noise(8, 3, 3, 3, seed=seed),
        bias=noise(8, seed=seed + 1),
        dense=noise(8, 5, seed=seed + 2),
    )


def sandwich(filling, shape="2,3,3", **weights):
    """`filling`, which computes `middle` from `c`, between two runs of three supported nodes."""
    return model(
        f"""(float[{shape}] x) => (float[] y) {{
            a = Tanh(x)
            b = Add(a, x)
            c = Sigmoid(b)
            {filling}
            d = Neg(middle)
            e = Tanh(d)
            y = Add(e, d)
        }}""",
        **weights,
    )


def assert_agrees(source, runner, data=None):
    Comparator().run([OnnxRunner(source), runner], data).raise_if_failed()


def infer(runner, **feed):
    with runner:
        return runner.infer(feed)


def backends(graph):
    return [segment.backend for segment in graph.report.segments]


def reasons(graph):
    return {fallback.node: fallback.reason for fallback in graph.report.fallbacks}


def engine_ops(graph):
    return [
        node.op_type for step in graph.program.steps for node in onnx.load_from_string(step.model.content).graph.node
    ]


def python(code, *arguments):
    """What the code prints in a new interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def assert_one_engine(graph):
    assert (backends(graph), reasons(graph)) == (["tensorrt"], {}), {why: node for node, why in reasons(graph).items()}


def assert_same(expected, actual, tolerance=0):
    """Also in shape and type. Integers are always equal."""
    assert expected.keys() == actual.keys()
    for name, array in expected.items():
        limit = tolerance * (array.dtype.kind == "f")
        np.testing.assert_allclose(actual[name], array, rtol=limit, atol=limit, strict=True, err_msg=name)


def standby_alone(graph):
    """The graph as it runs on a crowded image."""
    program = dataclasses.replace(graph.program, steps=tuple(step.standby or step for step in graph.program.steps))
    return TrtGraph(program, graph.options, graph.accepts, None)
