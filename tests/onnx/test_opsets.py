import onnx
import pytest
from onnx import version_converter

from tests.models import assert_agrees, noise
from trtkit import CreateTrtGraph

# The ops whose signatures changed most since opset 9.
TEXT = """<ir_version: 4, opset_import: ["": 9]> g (float[1,2,6,6] x) => (float[1,4,5] y, int64[1,2] best) {
    p = Pad <pads = [0,0,1,1,0,0,1,1], mode = "reflect"> (x)
    c = Conv(p, w)
    n = BatchNormalization(c, one, one, one, one)
    l = Clip <min = 0.0, max = 6.0> (n)
    u = Upsample <mode = "nearest"> (l, scales)
    d = Dropout <ratio = 0.5> (u)
    s = Slice <starts = [1], ends = [6], axes = [2]> (d)
    m = ReduceMean <axes = [3]> (s)
    q = Squeeze <axes = [3]> (m)
    y = Softmax <axis = 1> (q)
    r = ReduceSum <axes = [2], keepdims = 0> (q)
    top, best = TopK <k = 2> (r)
}"""


@pytest.mark.parametrize("opset", [9, 10, 11, 12, 13, 18, 21, 23])
def test_any_opset_from_9_is_one_engine(graph_runner, opset):
    source = onnx.parser.parse_model(TEXT)
    weights = {"w": noise(4, 2, 3, 3), "one": noise(4) ** 2 + 1, "scales": (noise(4) * 0 + [1, 1, 2, 2]).astype("f")}
    source.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    source = version_converter.convert_version(source, opset)
    graph = CreateTrtGraph(source)()
    assert (len(graph.report.segments), graph.report.fallbacks) == (1, ())
    assert_agrees(source, graph_runner(graph))
