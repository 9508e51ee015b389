"""Keras networks with seeded weights, whose answers depend on their input as a trained network's do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

_SCALE_THEIR_INPUT = ("ConvNeXt", "EfficientNet", "MobileNetV3")


def photographs(count: int, size: int, seed: int) -> np.ndarray:
    """Smooth random images from -1 to 1, which differ from each other at every scale."""
    random = np.random.default_rng(seed)
    images = np.zeros((count, size, size, 3))
    for cells in (1, 2, 4, 8, size):
        index = np.arange(size) * cells // size
        images += random.uniform(-0.2, 0.2, (count, cells, cells, 3))[:, index][:, :, index]
    return images.astype(np.float32)


def photographs_for(name: str, count: int, size: int, seed: int) -> np.ndarray:
    """In the range that a network of `keras.applications` takes."""
    images = photographs(count, size, seed)
    return (images + 1) * 127.5 if name.startswith(_SCALE_THEIR_INPUT) else images


def sentences(lengths: Iterable[int]) -> list[dict[str, np.ndarray]]:
    """Feeds of random tokens for a BERT-like model."""
    tokens = [np.random.default_rng(length).integers(1000, 30_000, (1, length)) for length in lengths]
    return [{"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0} for ids in tokens]


def seeded_classifier(name: str, size: int = 224, seed: int = 0) -> Any:
    """A network of `keras.applications` that gives logits.

    Left untrained it would give one answer for every input, so its batch norms are calibrated on images.
    """
    import keras

    keras.utils.set_random_seed(seed)
    image = keras.Input((size, size, 3), name="image")
    options = {"weights": None, "input_shape": (size, size, 3), "classifier_activation": None}
    model = getattr(keras.applications, name)(input_tensor=image, **options)
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    sums = [layer for layer in model.layers if isinstance(layer, keras.layers.Add)]
    if name.startswith("NASNet"):
        sums = []  # they join equal branches, with no shortcut, so damping them would fade the signal
    for norm in norms:
        norm.momentum = 0.0
        # With half of its units off, a deep random network amplifies any rounding; a trained one does not.
        norm.beta.assign(np.ones(norm.beta.shape))
        if any(norm.output is layer.input[-1] for layer in sums):
            norm.gamma.assign(np.full(norm.gamma.shape, 0.3))
    for layer in model.layers:
        if type(layer).__name__ == "LayerScale":  # it starts at 1e-6, which would hide its whole block
            layer.gamma.assign(np.full(layer.gamma.shape, 0.3))
        elif not norms and getattr(layer, "activation", None) is keras.activations.relu:
            layer.kernel.assign(keras.initializers.HeUniform()(layer.kernel.shape))  # or the signal fades
    if norms:
        model([photographs_for(name, 8, size, seed)], training=True)
    return model
