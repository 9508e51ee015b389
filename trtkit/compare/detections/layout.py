"""Cut a detector's outputs into images."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtkit.compare.detections.image import BOXES, CLASSES, COUNT, RAW_BOXES, RAW_SCORES, SCORES, Image
from trtkit.compare.detections.raw import Raw
from trtkit.compare.kinds import kind_of
from trtkit.tensors import Array, Arrays

RAW = (RAW_BOXES, RAW_SCORES)


class Malformed(Exception):
    """Its arguments are an output, and why no detections can be read from it."""


def fits(role: str, array: Array, boxes: Array) -> bool:
    """Whether an output has the layout of its role, beside these boxes."""
    if boxes.ndim not in (2, 3) or boxes.shape[-1] != 4 or kind_of(array) in ("string", "complex"):
        return False
    if role == COUNT:
        return array.size == (len(boxes) if boxes.ndim == 3 else 1)
    if role in RAW:
        sized = array.ndim == boxes.ndim and array.size > 0 and array.shape[:-2] == boxes.shape[:-2]
        return sized and (role == RAW_SCORES or array.shape[-1] == 4)
    return (array.shape if role in (SCORES, CLASSES) else array.shape[: boxes.ndim - 1]) == boxes.shape[:-1]


def image_pairs(expected: Arrays, actual: Arrays) -> list[tuple[Image, Image]]:
    """The reference's and the candidate's outputs for each image. Only lists with no padding may differ in length."""
    axis = expected[BOXES].ndim - 2
    length = actual[BOXES].shape[axis : axis + 1]
    for role, a in expected.items():
        b = actual[role]
        if kind_of(a) != kind_of(b):
            raise Malformed(role, f"the reference has dtype {a.dtype} and the candidate {b.dtype}")
        shape = a.shape if role in (COUNT, *RAW) else (*a.shape[:axis], *length, *a.shape[axis + 1 :])
        if b.shape != shape or b.ndim != a.ndim:
            raise Malformed(role, f"the reference has shape {a.shape} and the candidate {b.shape}")
    pairs = list(zip(_images(expected, "reference"), _images(actual, "candidate"), strict=True))
    shapes = expected[BOXES].shape, actual[BOXES].shape
    if shapes[0] != shapes[1] and any(image.count < len(image.rows[BOXES]) for pair in pairs for image in pair):
        raise Malformed(BOXES, f"the reference has shape {shapes[0]} and the candidate {shapes[1]}")
    return pairs


def _images(outputs: Arrays, side: str) -> Iterator[Image]:
    batch = {role: array if outputs[BOXES].ndim == 3 else array[None] for role, array in outputs.items()}
    for index in range(len(batch[BOXES])):
        rows = {role: _widened(role, array[index]) for role, array in batch.items() if role not in (COUNT, *RAW)}
        length = len(rows[BOXES])
        if COUNT in outputs:
            count = float(outputs[COUNT].ravel()[index])
            if not (0 <= count <= length and count.is_integer()):
                raise Malformed(COUNT, f"the {side} counts {count:g} detections in {length} rows")
        else:  # padding is then the rows of zeros at the end
            filled = rows[BOXES].any(axis=-1) | (rows.get(SCORES, np.zeros(length)) > 0)
            count = int(np.flatnonzero(filled).max(initial=-1)) + 1
        for role, array in rows.items():
            if not (finite := np.isfinite(array[: int(count)])).all():
                raise Malformed(role, f"the {side}'s detection {np.argwhere(~finite)[0, 0]} is not finite")
        yield Image(rows, int(count), _raw({role: batch[role][index] for role in RAW if role in batch}))


def _widened(role: str, array: Array) -> Array:
    if role in (BOXES, SCORES):
        return array.astype(float)
    return array.astype(np.float32) if kind_of(array) == "float" and array.itemsize < 4 else array


def _raw(arrays: Arrays) -> Raw | None:
    """Zeros stand in for the one that is left out."""
    if not arrays:
        return None
    if len(lengths := {len(array) for array in arrays.values()}) > 1:
        raise Malformed(RAW_SCORES, f"it has another number of rows than {RAW_BOXES}")
    zeros = np.zeros((lengths.pop(), 4))
    return Raw(arrays.get(RAW_BOXES, zeros).astype(float), arrays.get(RAW_SCORES, zeros).astype(np.float32, copy=False))
