"""How far a correct result may lie from the reference when the user states no tolerance.

docs/comparing.md has the rules in words, and the measurements behind the numbers.
"""

from __future__ import annotations

import numpy as np

from trtkit.tensors import Array

_RELATIVE = {"FP32": 5e-4, "TF32": 3e-2, "FP16": 5e-2}
_PROBABILITY_FACTOR = 3  # softmax and sigmoid turn a logit's absolute error into a relative one
_SIGMOID_ERROR = 1e-6  # ONNX Runtime's is off by up to 2e-7, however near to 0 its result
_FEWEST_FOR_SPREAD = 16
# Rounding takes a few elements near their limit; a fault moves most of them.
MOST_MEAN_USE = 0.2


def default_allowance(reference: Array, precision: str) -> Array:
    """The error allowed at each element of a finite reference."""
    magnitude, relative, least = np.abs(reference), _RELATIVE[precision], 0.0
    if np.array_equal(reference, magnitude) and _are_probabilities(magnitude):
        relative *= _PROBABILITY_FACTOR
        least = min(_SIGMOID_ERROR, float(magnitude.max()) / 1000)
    allowed = relative * (_scale(magnitude) + magnitude)
    if reference.size < _FEWEST_FOR_SPREAD:
        return np.maximum(allowed, least)
    # An offset that all values share must not excuse losing the differences between them.
    deviation = np.abs(reference - reference.mean())
    return np.maximum(np.minimum(allowed, relative * (5 * (deviation.mean() + deviation) + magnitude / 10)), least)


def _are_probabilities(values: Array) -> bool:
    """Rows that sum to 1, or scores up to 1 of which few stand out."""
    return (
        bool(values.ndim and np.allclose(values.sum(axis=-1), 1, atol=2e-3)) or 10 * values.mean() < values.max() <= 1
    )


def _scale(magnitude: Array) -> float:
    """The mean magnitude. Values far above the rest, such as masks or pixel coordinates, cannot lift it over 1."""
    if (mean := float(magnitude.mean())) <= 1:
        return mean
    nonzero = magnitude[magnitude > 0]
    rank = min(max(nonzero.size // 100, 2), nonzero.size)
    # How far the values would reach if all lay as densely as the smallest do.
    reach = np.partition(nonzero, rank - 1)[rank - 1] * nonzero.size / rank
    return min(mean, max(float(nonzero[nonzero <= 8 * reach].mean()), 1))
