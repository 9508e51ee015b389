import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.boxes import candidates, cases
from tests.models import assert_one_engine, assert_same, engine_ops, infer, model, noise, reasons, standby_alone
from trtkit import CpuRunner, CreateTrtGraph, Cutoffs, LoadTrtGraph, OnnxRunner, SaveTrtGraph, ShapeRange, TrtRunner


def nms(batch, classes, rows, limit, threshold=0.3, attributes="", then="y = Identity(chosen)", opset=18):
    return model(
        f"""(float[{batch},{rows},4] boxes, float[{batch},{classes},{rows}] scores) => (int64[] y) {{
            chosen = NonMaxSuppression{attributes}(boxes, scores, limit, overlap{", threshold" * (threshold is not None)})
            {then}
        }}""",
        opset=opset,
        limit=[limit],
        overlap=np.float32([0.5]),
        threshold=np.float32([threshold or 0]),
        zero=[0],
        five=[5],
    )


def feed(case, batch, classes, rows):
    kind, seed = case
    boxes, scores = zip(*(candidates(kind, seed + image, rows, classes) for image in range(batch)), strict=True)
    return {"boxes": np.stack(boxes)[:, :, 0], "scores": np.stack(scores).transpose(0, 2, 1)}


@pytest.mark.parametrize(
    ("batch", "classes", "rows", "limit", "options"),
    [
        (1, 1, 1, 5, {}),
        (1, 1, 60, 0, {}),
        (1, 1, 200, 2**63 - 1, {"threshold": None}),
        (2, 3, 500, 7, {}),
        (1, 2, 90, 20, {"attributes": "<center_point_box=1>"}),
        (1, 1, 9000, 30, {"opset": 11}),
        (1, 2, 5000, 2**63 - 1, {"then": "y = Slice(chosen, zero, five)"}),
    ],
)
def test_it_is_exact(graph_runner, batch, classes, rows, limit, options):
    source = nms(batch, classes, rows, limit, **options)
    graph = CreateTrtGraph(source)()
    assert_one_engine(graph)
    with graph_runner(graph) as runner, graph_runner(standby_alone(graph)) as standby, OnnxRunner(source) as reference:

        @settings(max_examples=30)
        @given(cases)
        def check(case):
            given = feed(case, batch, classes, rows)
            if options.get("threshold", 0) is None:  # NaN has no place in the order
                given["scores"][np.isnan(given["scores"])] = 0
            if "attributes" in options:
                given["boxes"] = np.abs(given["boxes"])
            assert_same(reference.infer(given), standby.infer(given))
            assert_same(reference.infer(given), runner.infer(given))

        check()


def test_the_number_of_boxes_may_vary_down_to_none(graph_runner):
    source = nms(1, 2, "N", 10)
    shapes = {
        "boxes": ShapeRange((1, 0, 4), (1, 300, 4), (1, 6000, 4)),
        "scores": ShapeRange((1, 2, 0), (1, 2, 300), (1, 2, 6000)),
    }
    graph = CreateTrtGraph(source, input_shapes=shapes, on_new_shape="error")()
    assert_one_engine(graph)
    with graph_runner(graph) as runner, OnnxRunner(source) as reference:

        @settings(max_examples=30)
        @given(cases, st.sampled_from([0, 1, 300, 6000]))
        def check(case, rows):
            given = feed(case, 1, 2, rows)
            assert_same(reference.infer(given), runner.infer(given))

        check()


def test_only_a_crowded_image_takes_the_standby_engine():
    graph = CreateTrtGraph(nms(1, 1, 3000, 20))()
    (step,) = graph.program.steps
    assert (graph.report.engines, len(graph.plans)) == (2, 2)
    assert "Loop" not in engine_ops(graph)
    with OnnxRunner(onnx.load_from_string(step.model.content)) as fast:
        flags = {
            kind: fast.infer(feed((kind, 0), 1, 1, 3000))[step.exact]
            for kind in ("scattered", "quiet", "crowded", "chain")
        }
    assert flags == {"scattered": 1, "quiet": 1, "crowded": 0, "chain": 0}


def test_overlapped_calls_keep_their_own_feed_for_the_standby(graph_runner):
    source = nms(1, 1, 3000, 20)
    feeds = [feed((kind, seed), 1, 1, 3000) for seed in range(3) for kind in ("crowded", "scattered", "chain")]
    shared = {name: np.empty_like(array) for name, array in feeds[0].items()}

    def reusing_one_buffer():
        for each in feeds:
            for name, array in each.items():
                shared[name][...] = array
            yield shared

    with graph_runner(CreateTrtGraph(source)) as runner, OnnxRunner(source) as reference:
        for each, result in zip(feeds, runner.infer_many(reusing_one_buffer()), strict=True):
            assert_same(reference.infer(each), result)


def test_a_saved_graph_keeps_its_standby_its_lengths_and_its_cutoffs(graph_runner, tmp_path):
    source = nms(1, 1, 3000, 20, threshold=0.25)
    graph = SaveTrtGraph(CreateTrtGraph(source), tmp_path / "saved")()
    loaded = LoadTrtGraph(tmp_path / "saved")()
    assert (loaded.plans, loaded.outputs) == (graph.plans, graph.outputs)
    with graph_runner(loaded) as runner, OnnxRunner(source) as reference:
        assert runner.cutoffs == Cutoffs(0.25, 0.5, 20, 20, two_stage=False)
        assert runner.outputs["y"].shape == (None, 3)
        for kind in ("crowded", "quiet"):
            assert_same(reference.infer(feed((kind, 0), 1, 1, 3000)), runner.infer(feed((kind, 0), 1, 1, 3000)))


HEAD = """(float[1,40,8] x) => (float[] picked, float[] raw) {
    codes = MatMul(x, weights) sizes = Exp(codes) boxes = Mul(sizes, pixels) raw = Add(boxes, pixels)
    logits = MatMul(x, head) column = Sigmoid(logits) scores = Transpose<perm=[0,2,1]>(column)
    chosen = NonMaxSuppression(boxes, scores, limit, overlap)
    rows = Gather<axis=1>(chosen, two) kept = Gather<axis=1>(boxes, rows) picked = Mul(kept, overlap)
}"""


def head():
    numbers = {"pixels": np.float32(900), "limit": [9], "overlap": np.float32([0.5]), "two": 2}
    return model(HEAD, weights=noise(8, 4) / 4, head=noise(8, 1, seed=1), **numbers)


def test_fp16_keeps_boxes_and_scores_in_fp32():
    report = CreateTrtGraph(head(), precision="FP16")().report
    kept = {entry.node for entry in report.kept_in_fp32}
    assert {"sizes", "boxes", "raw", "column", "picked"} <= kept
    assert not {"codes", "logits"} & kept


@pytest.mark.parametrize(
    ("options", "reason"), [({"lower": False}, "5,000 best"), ({"exclude": "NonMaxSuppression"}, "excluded")]
)
def test_it_can_be_left_out(options, reason):
    graph = CreateTrtGraph(head(), **options)()
    assert reason in reasons(graph)["chosen"]
    with CpuRunner(graph) as runner, OnnxRunner(head()) as reference:
        assert_same(reference.infer({"x": noise(1, 40, 8)}), runner.infer({"x": noise(1, 40, 8)}), 1e-5)


def test_the_result_of_a_settled_branch_is_whole():
    branches = "then_branch = a () => (int64[] p) { p = NonMaxSuppression(boxes, scores, limit, overlap) }, else_branch = b () => (int64[] q) { q = Identity(limit) }"
    text = f"(float[1,50,4] boxes, float[1,1,50] scores) => (int64[] y) {{ y = If(yes) <{branches}> }}"
    source, given = model(text, yes=True, limit=[9], overlap=np.float32([0.5])), feed(("scattered", 0), 1, 1, 50)
    assert_same(infer(OnnxRunner(source), **given), infer(CpuRunner(CreateTrtGraph(source)), **given))


@pytest.mark.gpu
def test_the_standby_leaves_its_results_on_the_gpu_too():
    source = nms(1, 1, 3000, 20)
    feeds = [feed((kind, seed), 1, 1, 3000) for seed in range(3) for kind in ("crowded", "scattered", "quiet")]
    with TrtRunner(CreateTrtGraph(source)) as runner, OnnxRunner(source) as reference:
        for each, result in zip(feeds, list(runner.infer_many(feeds, on_gpu=True)), strict=True):
            assert_same(reference.infer(each), {"y": result["y"].numpy()})
