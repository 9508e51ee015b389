"""Lay out a detector's boxes over its image."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

from trtkit.compare.findings import MOST_BOXES, Box
from trtkit.display import clipped
from trtkit.tensors import Array

_LONGEST_LABEL = 24


class Frame(NamedTuple):
    """A box cut to the picture, in per cent of its width and height."""

    left: float
    top: float
    width: float
    height: float
    caption: str


def frames(boxes: Sequence[Box]) -> list[Frame]:
    """The best boxes, less those with a NaN for a side."""
    found = []
    for box in boxes[:MOST_BOXES]:
        sides = box.left, box.right, box.top, box.bottom
        if not any(map(math.isnan, sides)):
            x0, x1, y0, y1 = (100 * min(max(side, 0), 1) for side in sides)
            place = (round(value, 2) for value in (min(x0, x1), min(y0, y1), abs(x1 - x0), abs(y1 - y0)))
            found.append(Frame._make([*place, _caption(box)]))
    return found


def data_uri(pixels: Array) -> str:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _caption(box: Box) -> str:
    score = None if box.score is None else f"{box.score:.2f}"
    return " · ".join(clipped(part, _LONGEST_LABEL) for part in (box.label, score) if part)
