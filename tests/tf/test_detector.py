import os

import numpy as np
import pytest

from benchmarks.detectors import DETECTIONS, frozen_graph, models
from tests.models import assert_one_engine, backends, engine_ops, reasons
from trtkit import (
    Comparator,
    CpuRunner,
    CreateTrtGraph,
    LoadFrozenGraph,
    LoadSavedModel,
    OnnxFromTf,
    ShapeError,
    ShapeRange,
    TfRunner,
)

tf = pytest.importorskip("tensorflow")
pytestmark = pytest.mark.skipif("TRTKIT_MODELS" not in os.environ, reason="TRTKIT_MODELS names no detector graphs")

GREY = np.full((1, 300, 400, 3), 128, np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("detectors")


@pytest.fixture(scope="module")
def ssd(folder):
    graph = LoadFrozenGraph(frozen_graph("ssd_mobilenet_v2", folder), outputs=DETECTIONS)
    return graph, OnnxFromTf(graph)


def assert_agrees(graph, runner, images):
    (name,) = graph().inputs
    Comparator().run([TfRunner(graph), runner], [{name: image} for image in images]).raise_if_failed()


@pytest.mark.parametrize(
    ("name", "saved", "precision", "sizes"),
    [
        ("ssd_mobilenet_v2", False, "FP16", [(576, 1024), (1000, 600), (1024, 600), (512, 512)]),
        ("ssd_mobilenet_v2_2019", True, "FP32", [(480, 640)]),
        pytest.param("mask_rcnn_inception_v2", True, "FP16", [(576, 1024), (1000, 600)], marks=pytest.mark.slow),
    ],
)
def test_a_detector_is_one_engine_with_no_other_argument(graph_runner, folder, caplog, name, saved, precision, sizes):
    path = frozen_graph(name, folder)
    graph = LoadSavedModel(path.with_name("saved_model")) if saved else LoadFrozenGraph(path)
    converted = CreateTrtGraph(graph, precision=precision)()
    assert_one_engine(converted)
    assert (converted.report.engines, converted.report.flop_share) == (2, 1)
    assert not {"Loop", "If"} & set(engine_ops(converted))
    assert converted.outputs.keys() == graph().outputs.keys()
    with graph_runner(converted) as runner:
        assert (runner.cutoffs.score, runner.cutoffs.overlap) == pytest.approx((0.3, 0.6))
        assert runner.infer(dict.fromkeys(runner.inputs, GREY))["num_detections"] == 0
        assert_agrees(graph, runner, [GREY, *(models()["scene"](seed, *size) for seed, size in enumerate(sizes))])
    assert "Building" not in caplog.text


def test_the_names_of_its_nodes_do_not_matter(folder, tmp_path):
    graph_def = tf.compat.v1.GraphDef.FromString(frozen_graph("ssd_mobilenet_v2_2019", folder).read_bytes())
    names = {node.name: f"n{index}" for index, node in enumerate(graph_def.node)}
    for node in graph_def.node:
        node.name = names[node.name]
        node.attr.pop("_class", None)
        for index, tensor in enumerate(node.input):
            name = tensor.lstrip("^").partition(":")[0]
            node.input[index] = tensor.replace(name, names[name])
    (tmp_path / "renamed.pb").write_bytes(graph_def.SerializeToString())
    converted = CreateTrtGraph(LoadFrozenGraph(tmp_path / "renamed.pb"))()
    assert_one_engine(converted)
    assert len(engine_ops(converted)) < 1000


def test_a_stated_batch_is_one_engine_with_one_nms(graph_runner, ssd):
    graph, exported = ssd
    shapes = {"image_tensor": ShapeRange((3, 100, 100, 3), (3, 300, 400, 3), (3, 400, 400, 3))}
    converted = CreateTrtGraph(exported, input_shapes=shapes, on_new_shape="error")()
    assert_one_engine(converted)
    assert engine_ops(converted).count("Xor") == 1
    with graph_runner(converted) as runner:
        assert_agrees(
            graph, runner, [np.concatenate([models()["scene"](0, 300, 400), GREY, models()["scene"](1, 300, 400)])]
        )
        with pytest.raises(ShapeError, match="outside"):
            runner.infer({"image_tensor": GREY})


@pytest.mark.parametrize(
    ("term", "op"),
    [("NonMaxSuppressionV5", "NonMaxSuppressionV5"), ("Preprocessor/*/ResizeBilinear", "ResizeBilinear")],
)
def test_exclude_reaches_into_its_loops(ssd, term, op):
    graph, exported = ssd
    converted = CreateTrtGraph(exported, exclude=term, input_shapes={"image_tensor": (1, 300, 400, 3)})()
    assert {entry.op for entry in converted.report.fallbacks if "excluded" in entry.reason} == {op}
    assert backends(converted) == ["tensorrt", "onnxruntime", "tensorrt"]
    assert_agrees(graph, CpuRunner(converted), [models()["scene"](0, 300, 400)])


def test_without_the_rewrites_it_converts_in_pieces(ssd):
    graph, exported = ssd
    converted = CreateTrtGraph(exported, lower=False, input_shapes={"image_tensor": (1, 300, 400, 3)})()
    assert {"tensorrt", "onnxruntime"} == set(backends(converted))
    assert converted.report.flop_share > 0.9, reasons(converted)
    assert_agrees(graph, CpuRunner(converted), [models()["scene"](0, 300, 400), GREY])
