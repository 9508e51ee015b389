"""Write the benchmarks' networks as ONNX, so that the GPU machine needs no TensorFlow.

python -m benchmarks.export FOLDER
"""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.networks import seeded_classifier
from trtkit import LoadKeras, LoadOnnx, OnnxFromTf, SaveOnnx

if __name__ == "__main__":
    for name in ("ResNet50", "MobileNetV2"):
        SaveOnnx(OnnxFromTf(LoadKeras(seeded_classifier(name))), Path(sys.argv[1]) / f"{name}.onnx")()
    minilm = LoadOnnx(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    SaveOnnx(minilm, Path(sys.argv[1]) / "MiniLM.onnx")()
