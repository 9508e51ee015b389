"""Write the models and the inputs of `benchmarks.agreement`. Needs what `benchmarks.trained_export` needs.

python -m benchmarks.agreement_inputs FOLDER
"""

from __future__ import annotations

import re
import shutil
import sys
from pathlib import Path
from pydoc_data.topics import topics

import huggingface_hub
import numpy as np
import skimage.data
import skimage.io
import skimage.transform
import transformers

from benchmarks.trained_export import IMAGENET, MODELS, TOKENS, Feeds, export

# No photograph serves both purposes.
CALIBRATION = ("astronaut.png", "coffee.png", "ihc.png", "camera.png", "brick.png", "motorcycle_left.png")
EVALUATION = ("chelsea.png", "rocket.jpg", "retina.jpg", "coins.png", "clock_motion.png", "grass.png", "page.png")
MINILM = "Xenova/all-MiniLM-L6-v2"


def crops(files: tuple[str, ...], count: int) -> Feeds:
    random, feeds = np.random.default_rng(0), []
    photographs = [np.atleast_3d(skimage.io.imread(Path(skimage.data.data_dir, file)))[..., :3] for file in files]
    for index in range(count):
        image = photographs[index % len(files)]
        side = int(min(image.shape[:2]) * random.uniform(0.5, 1))
        top, left = (random.integers(size - side + 1) for size in image.shape[:2])
        crop = image[top : top + side, left : left + side][:, :: random.choice([1, -1])]
        pixels = (skimage.transform.resize(crop, (224, 224)) - IMAGENET[0]) / IMAGENET[1]
        feeds.append({"pixel_values": pixels.transpose(2, 0, 1)[None].astype(np.float32)})
    return feeds


def sentences(source: str, **options: object) -> tuple[Feeds, Feeds]:
    """From Python's language reference."""
    text = " ".join(" ".join(topics.values()).split())
    found = sorted({s for s in re.split(r"(?<=\.) ", text) if re.fullmatch(r"[A-Z][A-Za-z ,\-\"]{30,130}\.", s)})
    np.random.default_rng(0).shuffle(found)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    feeds = [dict(tokenizer(sentence, return_tensors="np", **options)) for sentence in found[:364]]
    return feeds[:64], feeds[64:]


def write(folder: Path, calibration: Feeds, evaluation: Feeds) -> None:
    for purpose, feeds in {"calibration": calibration, "evaluation": evaluation}.items():
        (folder / purpose).mkdir(parents=True, exist_ok=True)
        for index, feed in enumerate(feeds):
            np.savez(folder / purpose / f"{index:03}.npz", **feed)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    write(root / "resnet50", crops(CALIBRATION, 24), crops(EVALUATION, 200))
    write(root / "minilm-onnx", *sentences(MINILM))
    padded = {"max_length": TOKENS, "padding": "max_length", "truncation": True}
    write(root / "t5-small-encoder", *sentences("google-t5/t5-small", **padded))
    shutil.copyfile(huggingface_hub.hf_hub_download(MINILM, "onnx/model.onnx"), root / "minilm-onnx/model.onnx")
    for name in ("resnet50", "t5-small-encoder"):
        if not (root / name / "model.onnx").exists():
            export(*MODELS[name](), root / name)
