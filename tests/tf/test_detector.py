import os
import runpy
from pathlib import Path

import numpy as np
import pytest

from trtkit import Comparator, CpuRunner, CreateTrtGraph, LoadFrozenGraph, LoadSavedModel, TfRunner

pytest.importorskip("tensorflow")
pytestmark = pytest.mark.skipif("TRTKIT_MODELS" not in os.environ, reason="TRTKIT_MODELS names no detector graphs")


def test_an_ssd_converts_with_no_other_argument_and_survives_an_empty_image(tmp_path):
    models = runpy.run_path(str(Path(os.environ["TRTKIT_MODELS"]) / "materialize.py"))
    folder = models["materialize"]("ssd_mobilenet_v2", tmp_path)
    graph = LoadFrozenGraph(folder / "frozen_inference_graph.pb")
    assert graph().outputs.keys() == LoadSavedModel(folder / "saved_model")().outputs.keys()

    feeds = [{"image_tensor": models["scene"](0)}, {"image_tensor": np.full((1, 300, 400, 3), 128, np.uint8)}]
    converted = CreateTrtGraph(graph, on_new_shape="error")()
    assert converted.report.engines == 1
    assert converted.report.flop_share > 0.99
    with CpuRunner(converted) as runner:
        assert [result["num_detections"][0] > 0 for result in runner.infer_many(feeds)] == [True, False]
        Comparator().run([TfRunner(graph), runner], feeds).raise_if_failed()
