"""Geometry and pairing. A box is two corners, along the last axis; the other axes broadcast."""

from __future__ import annotations

import numpy as np

from trtkit.tensors import Array

_OVERHANG = 0.5  # how far a clipped box may have reached past the border, in its own sizes


def sizes(boxes: Array) -> Array:
    extents: Array = np.abs(boxes[..., 2:] - boxes[..., :2])
    return extents


def iou(a: Array, b: Array) -> Array:
    a, b = _upright(a), _upright(b)
    shared = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0).prod(axis=-1)
    ratio: Array = shared / np.maximum(sizes(a).prod(axis=-1) + sizes(b).prod(axis=-1) - shared, 1e-30)
    return ratio


def iou_before_clipping(a: Array, b: Array) -> tuple[Array, Array]:
    """The least and the most that it can have been, for boxes since clipped to the unit square."""
    if not (in_unit_range(a) and in_unit_range(b)):
        return iou(a, b), iou(a, b)
    cut_a, cut_b = a == [0, 0, 1, 1], b == [0, 0, 1, 1]
    reach_a, reach_b = (np.tile(sizes(x), 2) * [-1, -1, 1, 1] * _OVERHANG for x in (a, b))
    both = cut_a & cut_b
    # Reaching out alone adds only to the union; reaching out together adds to the intersection too.
    least = np.minimum(iou(a + cut_a * reach_a, b + (cut_b & ~both) * reach_b), iou(a, b + cut_b * reach_b))
    together = both * (reach_a + reach_b) / 2
    return least, iou(a + together, b + together)


def in_unit_range(values: Array) -> bool:
    return not ((values < -1e-5) | (values > 1 + 1e-5)).any()


def pair(first: Array, second: Array, cost: Array) -> tuple[Array, Array]:
    """Of the possible pairs of indices, take the cheapest first, and each index once."""
    taken: dict[int, int] = {}
    used: set[int] = set()
    order = np.argsort(cost, kind="stable")
    for i, j in zip(first[order].tolist(), second[order].tolist(), strict=True):
        if i not in taken and j not in used:
            taken[i] = j
            used.add(j)
    return np.fromiter(taken, int), np.fromiter(taken.values(), int)


def without(count: int, indices: Array) -> Array:
    """A mask that is false at these indices."""
    return ~np.isin(np.arange(count), indices)


def _upright(boxes: Array) -> Array:
    low, high = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([np.minimum(low, high), np.maximum(low, high)], axis=-1)
