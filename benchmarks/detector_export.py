"""Export the timed detectors to ONNX and record TensorFlow's answers, so that the GPU machine needs no TensorFlow.

python -m benchmarks.detector_export FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.detectors import DETECTIONS, RAW, TARGETS, feeds, frozen_graph
from trtkit import LoadFrozenGraph, OnnxFromTf, SaveOnnx, TfRunner

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, target in TARGETS.items():
        graph = LoadFrozenGraph(frozen_graph(name, folder), outputs=DETECTIONS + RAW * target.two_stage)
        SaveOnnx(OnnxFromTf(graph), folder / f"{name}.onnx")()
        with TfRunner(graph) as runner:
            results = list(runner.infer_many(feeds(name)))
        np.savez_compressed(folder / f"{name}.npz", **{key: [result[key] for result in results] for key in results[0]})
