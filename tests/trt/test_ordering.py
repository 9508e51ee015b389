import onnx
import pytest

from tests.models import assert_agrees, model, noise
from trtkit import CreateTrtGraph, ShapeRange
from trtkit.onnx.convolutions import has_fp32_convolution

SHAPE = (1, 64, 56, 56)
WEIGHTS = {"w0": (64, 64, 1, 1), "w1": (256, 64, 3, 3), "w2": (256, 64, 3, 3), "b": (256,), "w3": (256, 256, 1, 1)}


def projection_block():
    """One convolution's result is the residual of the very next."""
    made = model("""(float[1,64,H,56] x) => (float[1,256,H,56] y) {
        t = Conv(x, w0) r = Relu(t) a = Conv <pads = [1,1,1,1]> (r, w1, b) c = Conv <pads = [1,1,1,1]> (r, w2, b)
        s = Add(a, c) u = Relu(s) y = Conv(u, w3, b) }""")
    for seed, (name, shape) in enumerate(WEIGHTS.items()):
        made.graph.initializer.append(onnx.numpy_helper.from_array(noise(*shape, seed=seed) / 8, name))
    return made


@pytest.mark.parametrize("precision", ["FP32", "FP16"])
@pytest.mark.parametrize("shape", [SHAPE, ShapeRange(SHAPE, SHAPE, (1, 64, 99, 56))], ids=["fixed", "range"])
def test_a_residual_is_read_only_once_it_is_written(graph_runner, precision, shape):
    graph = CreateTrtGraph(projection_block(), precision=precision, input_shapes={"x": shape})()
    assert has_fp32_convolution(graph.program.steps[0].model) == (precision == "FP32")
    assert_agrees(projection_block(), graph_runner(graph), [{"x": noise(*SHAPE, seed=seed)} for seed in range(8)])
