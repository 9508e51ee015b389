"""The Object Detection API graphs, which lie in the folder that `TRTKIT_MODELS` names."""

from __future__ import annotations

import functools
import os
import runpy
import sys
from pathlib import Path
from typing import Any, NamedTuple

DETECTIONS = ["detection_boxes", "detection_scores", "detection_classes", "num_detections"]
RAW = ["raw_detection_boxes", "raw_detection_scores"]


class Target(NamedTuple):
    size: tuple[int, int]
    milliseconds: float
    two_stage: bool = False


TARGETS = {
    "ssd_mobilenet_v2": Target((300, 300), 1.0),
    "ssd_resnet50_v1_fpn": Target((640, 640), 3.0),
    "faster_rcnn_resnet101": Target((600, 1024), 5.0, two_stage=True),
}


@functools.cache
def models() -> dict[str, Any]:
    """Has `NAMES`, `materialize(name, folder)` and `scene(seed, height, width)`."""
    if "TRTKIT_MODELS" not in os.environ:
        sys.exit("Skipped: set TRTKIT_MODELS to the folder with the detector graphs and their materialize.py.")
    return runpy.run_path(str(Path(os.environ["TRTKIT_MODELS"]) / "materialize.py"))


def frozen_graph(name: str, folder: Path) -> Path:
    return models()["materialize"](name, folder) / "frozen_inference_graph.pb"


def feeds(name: str) -> list[dict[str, Any]]:
    return [{"image_tensor": models()["scene"](seed, *TARGETS[name].size)} for seed in range(4)]
