"""Export the benchmark's Keras networks to ONNX, so that the GPU machine needs no TensorFlow.

python -m benchmarks.export FOLDER
"""

import sys
from pathlib import Path

from benchmarks.networks import seeded_classifier
from trtkit import LoadKeras, OnnxFromTf, SaveOnnx

if __name__ == "__main__":
    for name in ("ResNet50", "MobileNetV2"):
        SaveOnnx(OnnxFromTf(LoadKeras(seeded_classifier(name))), Path(sys.argv[1]) / f"{name}.onnx")()
