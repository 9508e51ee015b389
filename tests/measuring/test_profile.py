import json

import pytest

from tests.models import convnet, model, noise, sandwich
from trtkit import CpuRunner, CreateTrtGraph, NoGpuError, OnnxRunner, OptionError, Profile, RunError, profile
from trtkit.measuring.findings import findings
from trtkit.measuring.profiling import medians
from trtkit.runners.spans import Span


@pytest.fixture(scope="module")
def split():
    return CreateTrtGraph(sandwich("middle = Det(c)", shape="4,400,400"))()


def test_a_slow_fallback_is_found_with_its_reason(graph_runner, split):
    result = profile(graph_runner(split), calls=5)
    assert [segment.backend for segment in result.segments] == ["tensorrt", "onnxruntime", "tensorrt"]
    assert all(segment.run > 0 for segment in result.segments)
    assert (result.calls, result.latency > 0) == (5, True)
    assert "in segment 1 (onnxruntime). 'middle': TensorRT does not support Det." in result.findings[0]
    assert ("say nothing of a GPU" in str(result)) == (graph_runner is CpuRunner)


@pytest.mark.gpu
def test_an_engine_has_layers_and_copies():
    (segment,) = profile(CreateTrtGraph(convnet())).segments
    assert min(segment.copy_in, segment.run, segment.copy_out) > 0
    assert sum(layer.seconds for layer in segment.layers) == pytest.approx(segment.run)


@pytest.mark.gpu
def test_a_large_input_to_little_work_is_all_copies():
    source = model("(float[16,3,512,512] x) => (float[16,3,1,1] y) { y = GlobalMaxPool(x) }")
    assert "copying the inputs" in profile(CreateTrtGraph(source), calls=5).findings[0]


def test_feeds_of_planned_and_new_shapes(graph_runner):
    runner = graph_runner(CreateTrtGraph(convnet("N,3,16,16")))
    result = profile(runner, [{"image": noise(batch, 3, 16, 16)} for batch in (1, 2)])
    assert 5 <= result.calls <= 50
    assert "2 shapes" in str(result)


def test_medians_sum_repeats_and_scale_layers_to_their_segment(split):
    def trace(slow, *more):
        layers = [Span(0, "layer", "a", 2), Span(0, "layer", "b", 2 * slow), Span(0, "layer", "a", 4)]
        return [Span(0, "copy in", "", 1), Span(0, "run", "", 4 * slow), *layers, Span(1, "run", "", 3), *more]

    first, second, _ = medians(split.report, [trace(1), trace(100, Span(0, "layer", "standby", 9)), trace(1)])
    assert (first.copy_in, first.run, first.copy_out, first.seconds, second.run) == (1, 4, 0, 5, 3)
    layers = [tuple(vars(layer).values()) for layer in first.layers]
    assert layers == [("a", 0.75, 3, 6), ("b", 0.25, 1, 2), ("standby", 0, 0, 0)]


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([], None),
        ([Span(0, "copy in", "", 10)], "50% of the traced time goes to copying the inputs"),
        ([Span(2, "copy out", "", 10)], "copying the outputs"),
        ([Span(0, "copy out", "", 3), Span(2, "copy in", "", 3)], "copies between segments"),
        ([Span(0, "layer", "big", 10)], "50% of the traced time goes to one layer of segment 0: big"),
    ],
)
def test_a_finding_needs_the_figures(split, spans, expected):
    even = [Span(0, "run", "", 10), *(Span(0, "layer", str(index), 1) for index in range(10))]
    found = findings(split.report, medians(split.report, [even + spans]), ["x"], ["y"])
    assert [expected in line for line in found] == [True] * bool(expected)


def test_thousands_of_layers_with_hostile_names(split, tmp_path):
    names = [f'<script>"[/bold]\x1b{index}' + " + a/Conv" * 40 for index in range(3000)]
    spans = [Span(0, "run", "", 1), *(Span(0, "layer", name, index) for index, name in enumerate(names))]
    result = Profile("<script>", 1.0, 1, medians(split.report, [spans]), ("<script>\x1b",))
    result.save(tmp_path / "profile.html")
    page, fragment, text = (tmp_path / "profile.html").read_text(), result._repr_html_(), str(result)
    assert not any("<script" in html or "\x1b" in html or '"[/bold]' in html for html in (page, fragment))
    assert "\\x1b0 + " in page
    for short in (fragment, text):
        assert "[/bold]\\x1b2999" in short
        assert "slowest 12 of 3,000 layers" in short
    assert len(text.splitlines()) < 45
    saved = json.loads(result.to_json())
    assert (saved["format"], [layer["name"] for layer in saved["segments"][0]["layers"]]) == (1, names[::-1])


def test_what_cannot_be_profiled():
    with pytest.raises(RunError, match="Profile a TrtRunner or a CpuRunner"):
        profile(OnnxRunner(convnet()))
    with pytest.raises(OptionError, match="one TrtRunner"):
        profile("model.onnx")


def test_a_graph_means_the_gpu(split, without_gpu):
    with pytest.raises(NoGpuError):
        profile(split)
