import itertools

import onnx_ir as ir
import pytest

from tests.models import assert_agrees, assert_one_engine, infer, model, noise, reasons, sandwich
from trtkit import CreateTrtGraph, OnnxRunner, ShapeRange
from trtkit.folding.propagate import probe


def pool(kernel, stride, pad, source="c", dilation=1):
    sizes = f"kernel_shape=[{kernel},1], strides=[{stride},1], pads=[{pad},0,{pad},0], dilations=[{dilation},1]"
    return f"middle = MaxPool<{sizes}, ceil_mode=1>({source})"


@pytest.mark.parametrize("opset", [18, 22])
def test_the_inferred_size_is_the_real_one(opset):
    for size, kernel, stride, pad, dilation in itertools.product((5, 6, 7), (1, 2, 3), (1, 2, 3), (0, 1), (1, 2)):
        if pad < kernel:
            source = model(
                f"(float[1,1,H,1] x) => (float[] middle) {{ {pool(kernel, stride, pad, 'x', dilation)} }}", opset
            )
            inferred = probe(ir.from_proto(source), {"x": (1, 1, size, 1)})["middle"].shape
            assert tuple(inferred) == infer(OnnxRunner(source), x=noise(1, 1, size, 1))["middle"].shape


@pytest.mark.parametrize("shape", [(1, 2, 5, 4), ShapeRange((1, 2, 4, 4), (1, 2, 6, 4), (1, 2, 9, 4))])
def test_a_window_that_would_start_in_the_padding_stays_out_of_tensorrt(graph_runner, shape):
    source = sandwich(pool(2, 2, 1), "1,2,H,4")
    graph = CreateTrtGraph(source, input_shapes={"x": shape})()
    assert "ceil_mode" in reasons(graph)["middle"]
    assert_agrees(source, graph_runner(graph), [{"x": noise(1, 2, 5, 4)}])


def test_other_pools_that_round_up_stay_in():
    assert_one_engine(CreateTrtGraph(sandwich(pool(2, 2, 1), "1,2,6,4"))())
    assert_one_engine(CreateTrtGraph(sandwich(pool(3, 2, 0), "1,2,H,W"))())
