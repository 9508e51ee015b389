"""The models of `benchmarks.zoo`, each with feeds on which its answers differ."""

from __future__ import annotations

import importlib.util
import io
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.networks import photographs, photographs_for, seeded_classifier
from trtkit import LoadKeras, LoadOnnx, LoadSavedModel

Feeds = list[dict[str, np.ndarray]]

# The smallest network of each module of keras.applications, with the side of its images.
APPLICATIONS = {
    "ConvNeXtTiny": 224,
    "DenseNet121": 224,
    "EfficientNetB0": 224,
    "EfficientNetV2B0": 224,
    "InceptionResNetV2": 299,
    "InceptionV3": 299,
    "MobileNet": 224,
    "MobileNetV2": 224,
    "MobileNetV3Small": 224,
    "NASNetMobile": 224,
    "ResNet50": 224,
    "ResNet50V2": 224,
    "VGG16": 224,
    "VGG19": 224,
    "Xception": 299,
}
LARGEST = ("InceptionResNetV2", "VGG16", "VGG19")
WORDS = 1000
# The first two are alike, so that their answers can be told apart.
BATCHES_AND_LENGTHS = ((2, 24), (2, 24), (1, 5), (3, 77), (8, 128))


class Model(NamedTuple):
    source: Any
    feeds: Feeds


class Places(NamedTuple):
    scratch: Path
    basic_pitch: Path | None


def application(name: str, _: Places) -> Model:
    size = APPLICATIONS[name]
    feeds = [{"image": photographs_for(name, 1, size, seed)} for seed in (1, 2, 3)]
    return Model(LoadKeras(seeded_classifier(name, size)), feeds)


def sentences(low: int, high: int) -> list[np.ndarray]:
    """Batches of word ids. All rows but the first are padded with zeros."""
    random, batches = np.random.default_rng(0), []
    for batch, length in BATCHES_AND_LENGTHS:
        lengths = [length, *random.integers(1, length, batch - 1)]
        batches.append(random.integers(low, high, (batch, length)) * (np.arange(length) < np.c_[lengths]))
    return batches


def text_model(body: Callable[[Any], Any]) -> Model:
    import keras

    keras.utils.set_random_seed(0)
    words = keras.Input((None,), dtype="int32", name="words")
    embedded = keras.layers.Embedding(WORDS, 64, mask_zero=True)
    model = keras.Model(words, keras.layers.Dense(10, name="logits")(body(embedded(words))))
    embedded.embeddings.assign(np.random.default_rng(0).normal(size=(WORDS, 64)))
    return Model(LoadKeras(model), [{"words": ids.astype(np.int32)} for ids in sentences(1, WORDS)])


def lstm(_: Places) -> Model:
    from keras import layers

    def body(x: Any) -> Any:
        return layers.LSTM(64)(layers.Bidirectional(layers.LSTM(64, return_sequences=True))(x))

    return text_model(body)


def transformer(_: Places) -> Model:
    from keras import layers, ops

    class Positions(layers.Layer):
        supports_masking = True

        def call(self, x: Any) -> Any:
            angles = ops.cast(ops.arange(ops.shape(x)[1]), "float32")[:, None] * np.logspace(0, -4, 32, dtype="f")
            return x + ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=-1)

    def body(x: Any) -> Any:
        x = Positions()(x)
        for _ in range(2):
            x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(4, 16, dropout=0.1)(x, x)]))
            wide = layers.Dense(256, activation="gelu")(x)
            x = layers.LayerNormalization()(layers.Add()([x, layers.Dense(64)(wide)]))
        return layers.GlobalAveragePooling1D()(x)

    return text_model(body)


def basic_pitch(places: Places) -> Model:
    installed = importlib.util.find_spec("basic_pitch")
    package = places.basic_pitch or (installed and installed.origin and Path(installed.origin).parent)
    if not package:
        sys.exit("Run `pip install --no-deps basic-pitch`, or give the package's folder with --basic-pitch.")
    seconds, random, feeds = np.arange(43844) / 22050, np.random.default_rng(0), []
    for chord in ((220, 277.2, 329.6), (392, 493.9), (130.8,)):
        sound = sum(np.sin(2 * np.pi * pitch * part * seconds) / part**2 for pitch in chord for part in (1, 2, 3))
        sound = 0.2 * sound * np.exp(-3 * (seconds % 0.7)) + random.normal(0, 0.005, seconds.shape)
        feeds.append({"input_2": sound.astype(np.float32)[None, :, None]})
    return Model(LoadSavedModel(Path(package) / "saved_models/icassp_2022/nmp"), feeds)


def minilm(_: Places) -> Model:
    from huggingface_hub import hf_hub_download

    feeds = [
        {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
        for ids in sentences(2000, 30_000)
    ]
    return Model(LoadOnnx(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), feeds)


def jpeg_to_label(places: Places) -> Model:
    import keras
    import tensorflow as tf
    from PIL import Image

    network, names = seeded_classifier("MobileNetV2"), places.scratch / "labels.txt"
    names.write_text("".join(f"class {index}\n" for index in range(1000)))
    lines = tf.lookup.TextFileIndex
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(names), tf.int64, lines.LINE_NUMBER, tf.string, lines.WHOLE_LINE), "unknown"
    )

    def serve(jpeg: Any) -> dict[str, Any]:
        image = tf.image.resize(tf.io.decode_jpeg(jpeg, channels=3), (224, 224))
        logits = network([image[None] / 127.5 - 1])
        return {"label": table.lookup(tf.argmax(logits, axis=-1)), "logits": logits}

    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.track(table)
    archive.add_endpoint("serve", serve, [tf.TensorSpec((), tf.string, "jpeg")])
    archive.write_out(str(places.scratch / "saved_model"), verbose=False)
    names.unlink()  # the SavedModel has its own copy
    feeds = []
    for seed, size in enumerate(((224, 224), (640, 480), (150, 333)), 1):
        pixels = ((photographs(1, 224, seed)[0] + 1) * 127.5).astype(np.uint8)
        Image.fromarray(pixels).resize(size).save(file := io.BytesIO(), "JPEG")
        feeds.append({"jpeg": np.array(file.getvalue(), object)})
    return Model(LoadSavedModel(places.scratch / "saved_model"), feeds)


MODELS: dict[str, Callable[[Places], Model]] = {
    **{name: partial(application, name) for name in APPLICATIONS},
    "lstm": lstm,
    "transformer": transformer,
    "basic-pitch": basic_pitch,
    "all-MiniLM-L6-v2": minilm,
    "jpeg-to-label": jpeg_to_label,
}
