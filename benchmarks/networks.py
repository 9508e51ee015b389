"""Keras networks with seeded weights, whose answers depend on their input as a trained network's do."""

from __future__ import annotations

from typing import Any

import numpy as np


def photographs(count: int, size: int, seed: int) -> np.ndarray:
    """Smooth random images from -1 to 1, which differ from each other at every scale."""
    random = np.random.default_rng(seed)
    images = np.zeros((count, size, size, 3))
    for cells in (1, 2, 4, 8, size):
        index = np.arange(size) * cells // size
        images += random.uniform(-0.2, 0.2, (count, cells, cells, 3))[:, index][:, :, index]
    return images.astype(np.float32)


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
    for norm in norms:
        norm.momentum = 0.0
        # With half of its units off, a deep random network amplifies any rounding; a trained one does not.
        norm.beta.assign(np.ones(norm.beta.shape))
        if any(norm.output is layer.input[-1] for layer in sums):
            norm.gamma.assign(np.full(norm.gamma.shape, 0.3))
    model([photographs(8, size, seed)], training=True)
    return model
