"""Choose how a tensor is quantised, and judge what that costs each node that reads it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtkit.precision.quantization.grids import Grid
from trtkit.precision.quantization.layers import Layer
from trtkit.precision.quantization.scales import Scale
from trtkit.precision.quantization.statistics import Channels
from trtkit.tensors import Array

_SMOOTHING = (0, 0.5, 0.75)  # how much of the channels' unevenness moves into the weights
_WORTH_IT = 0.8  # a step before the product must take a fifth off its error
_MOST_GAIN = 2**10
_DEAD = 1 / 32  # of the largest weight


def fit(channels: Channels, readers: Sequence[Layer | None], grid: Grid) -> Scale:
    """For the whole range. A dense layer's input is centred and smoothed where that pays, as with outlier channels."""
    mean = channels.mean

    def covering(gain: Array | None) -> Scale:
        return Scale(float(grid.scale_for(peak_of(channels, Scale(1, mean, gain)))), mean, gain)

    def cost(scale: Scale) -> float:
        return max(error_of(channels, scale, layer, grid) for layer in readers) / (scale.gain is None or _WORTH_IT)

    dense = [layer for layer in readers if layer is not None and layer.is_dense]
    if mean is None or not dense or not (spread := np.abs(channels.ends - mean).max(axis=0)).any():
        return covering(None)
    # Only outliers shrink. A channel that was quiet on the samples may not be so on other feeds.
    excess = np.maximum(spread / np.median(spread[spread > 0]), 1)
    gains = [np.maximum(excess**-share, 1 / _MOST_GAIN).astype(np.float16).astype(np.float32) for share in _SMOOTHING]
    return min(map(covering, [None, *gains]), key=cost)


def peak_of(channels: Channels, scale: Scale) -> float:
    return float(np.abs(scale.prepared(channels.ends)).max())


def error_of(channels: Channels, scale: Scale, layer: Layer | None, grid: Grid) -> float:
    """The noise in a layer's result, as a share of its signal. With no layer, that in the tensor itself.

    Each position and each group counts alike, so that a few huge values cannot hide the loss of all others.
    """
    rows = scale.prepared(channels.sample)
    lost = grid.rounded(rows, np.array(scale.step)) - rows
    varying = rows - scale.prepared(channels.median)
    if layer is None:
        reach, blur, groups = np.ones(rows.shape[1]), np.zeros(rows.shape[1]), 1
    else:
        (reach, blur), groups = _weight_energies(layer, scale, grid), layer.groups

    def energy(values: Array, by_channel: Array) -> Array:
        summed: Array = (np.square(values, dtype=float) * by_channel).reshape(len(values), groups, -1).sum(axis=2)
        return summed

    if layer is not None and layer.node.op_type == "Conv" and scale.mean is not None:
        rows = rows - scale.mean  # the bias makes up for what the weights lose of it
    signal, noise = energy(varying, reach), energy(lost, reach) + energy(rows, blur)
    idle = (signal == 0) | ~channels.sample.any(axis=1, keepdims=True)
    signal = np.maximum(signal, np.ma.median(np.ma.masked_array(signal, idle), axis=0).filled(0))
    return float(np.sqrt(np.divide(noise, signal, out=np.zeros_like(noise), where=signal > 0).mean()))


def _weight_energies(layer: Layer, scale: Scale, grid: Grid) -> tuple[Array, Array]:
    """For each input channel: of its weights, and of their rounding errors."""
    weights = layer.divided(scale.gain)
    peaks = layer.peaks(weights)
    errors = grid.rounded(weights, grid.scale_for(peaks)) - weights
    if not layer.is_dense and peaks.any():  # a batch norm may follow, which makes all live channels count alike
        weights, errors = (array / np.maximum(peaks, peaks.max() * _DEAD) for array in (weights, errors))
    reach, blur = (np.square(layer.by_input(array)).sum(axis=1, dtype=float) for array in (weights, errors))
    return reach, blur
