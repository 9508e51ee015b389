"""Put both sides' boxes on the image that they came from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trtkit.compare.detections.image import BOXES, CLASSES, SCORES, Image
from trtkit.compare.findings import MOST_BOXES, MOST_PICTURES, Box, Picture
from trtkit.compare.kinds import kind_of
from trtkit.feeds import Feed, as_arrays
from trtkit.tensors import Array

_LONGEST_SIDE = 800
_CHANNELS = (1, 3, 4)
_MOST_NORMALISED = 2  # boxes that are not clipped reach a little past 1


class Judged(NamedTuple):
    reference: Image
    candidate: Image
    failed: bool


def pictures(
    images: Sequence[Judged], box_order: str | None, feed: Feed | None, runner: str, iteration: int
) -> Iterator[Picture]:
    """Of the images that failed, and of those in the first feeds."""
    wanted = [index for index, image in enumerate(images) if image.failed or iteration < MOST_PICTURES]
    for index in sorted(wanted, key=lambda index: not images[index].failed)[:MOST_PICTURES]:
        *sides, failed = images[index]
        pixels = _find_pixels(feed or {}, index, len(images))
        corners = np.abs(np.concatenate([side.found(BOXES) for side in sides]))
        in_pixels = bool(corners.size and np.median(corners.max(axis=1)) > _MOST_NORMALISED)
        order = [0, 1, 2, 3] if (box_order or ("xyxy" if in_pixels else "yxyx")) == "xyxy" else [1, 0, 3, 2]
        extent = np.ones(4)
        if in_pixels:
            extent *= corners.max() if pixels is None else [pixels.shape[1], pixels.shape[0]] * 2
        boxes = (_boxes(side, order, extent) for side in sides)
        yield Picture(runner, iteration, index, failed, None if pixels is None else _thumbnail(pixels), *boxes)


def _boxes(image: Image, order: list[int], extent: Array) -> tuple[Box, ...]:
    corners, scores, classes = image.found(BOXES)[:, order] / extent, image.found(SCORES), image.found(CLASSES)
    best = np.argsort(-scores, kind="stable")[:MOST_BOXES]
    return tuple(
        Box(*sides, f"{label:.10g}" if CLASSES in image.rows else None, score if SCORES in image.rows else None)  # type: ignore[call-arg]
        for sides, label, score in zip(*(array[best].tolist() for array in (corners, classes, scores)), strict=True)
    )


def _find_pixels(feed: Feed, index: int, count: int) -> Array | None:
    """The largest input that is a batch of `count` images, as `[height, width, channels]`."""
    for array in sorted(as_arrays(feed, "A feed").values(), key=lambda array: -array.size):
        batch = array[None] if array.ndim == 3 else array
        if batch.ndim == 4 and len(batch) == count and batch.size and kind_of(batch) in ("float", "integer"):
            if batch.shape[3] in _CHANNELS:
                return batch[index]
            if batch.shape[1] in _CHANNELS:
                return batch[index].transpose(1, 2, 0)
    return None


def _thumbnail(pixels: Array) -> Array:
    step = -(-max(pixels.shape[:2]) // _LONGEST_SIDE)
    small = pixels[::step, ::step, :3]
    if small.dtype != np.uint8:  # however it was normalised
        small = np.nan_to_num(small.astype(np.float32), posinf=0, neginf=0)
        small = (small - small.min()) * (255 / (np.ptp(small) or 1))
    return np.broadcast_to(small, (*small.shape[:2], 3)).astype(np.uint8, order="C")
