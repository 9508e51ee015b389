import dataclasses
import json
import re

from tests.models import convnet, sandwich
from trtkit import CreateTrtGraph
from trtkit.graph.report import Report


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


def test_counts_and_advice_name_what_splits_the_graph():
    report = CreateTrtGraph(sandwich("same = Identity(c) middle = Det(same)"))().report
    assert (report.source_nodes, report.rewritten_nodes, report.engine_nodes) == (8, 7, 6)
    assert list(report.fallbacks_by_reason) == ["TensorRT does not support Det"]
    assert "Det ('middle')" in report.advice[0]
    assert "splits 2 engines" in report.advice[0]
    assert Report.from_json(report.to_json()) == report


def test_a_dry_run_tells_the_same_and_builds_nothing():
    loader = CreateTrtGraph(sandwich("middle = Det(c)"))
    dry = loader.dry_run()
    assert dry == dataclasses.replace(loader().report, engines=0, dry_run=True)
    assert "dry run" in str(dry)


def test_a_dry_run_reports_even_that_there_is_no_engine():
    report = CreateTrtGraph(sandwich("middle = Det(c)"), minimum_segment_size=4).dry_run()
    assert ([segment.backend for segment in report.segments], report.flop_share) == (["onnxruntime"], 0)
    assert "Lower minimum_segment_size" in report.advice[-1]


def test_jupyter_draws_the_segments_in_order():
    html = CreateTrtGraph(sandwich("middle = Det(c)")).dry_run()._repr_html_()
    blocks = re.findall(r"<b>(.*)</b>\n<div>(.*)</div>", html)
    assert blocks == [("0: TensorRT", "3 nodes"), ("1: ONNX Runtime", "1 node: Det"), ("2: TensorRT", "3 nodes")]
