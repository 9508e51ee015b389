import json

from tests.models import convnet, sandwich
from trtkit import CreateTrtGraph


def test_the_report_as_text_and_json():
    report = CreateTrtGraph(sandwich("middle = Det(c)"))().report
    assert "2 TensorRT engines" in str(report)
    assert "middle (Det)" in str(report)
    fields = json.loads(report.to_json())
    assert (fields["format"], fields["engines"]) == (2, 2)
    assert fields["segments"][1] == {
        "backend": "onnxruntime",
        "nodes": ["middle"],
        "inputs": ["c"],
        "outputs": ["middle"],
    }


def test_flop_share_counts_arithmetic_not_nodes():
    report = CreateTrtGraph(convnet(), exclude=["MatMul"])().report
    conv, elementwise, matmul = 2 * 8 * 16 * 16 * 27, 2 * 8 * 16 * 16, 2 * 8 * 5
    assert report.flop_share == (conv + elementwise) / (conv + elementwise + matmul)
    assert "\n99.9%" in str(report)


def test_names_stay_text():
    source = sandwich("middle = Det(c)")
    source.graph.node[3].name = "<script>[/bold]\x1b[2J"
    report = CreateTrtGraph(source)().report
    assert "<script>[/bold]\\x1b[2J" in str(report)
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;" in report._repr_html_()
