"""The precisions that trtkit converts to."""

from __future__ import annotations

from collections.abc import Iterable

from trtkit.errors import OptionError

PRECISIONS = ("FP32", "TF32", "FP16", "BF16", "INT8", "FP8")  # from the finest to the coarsest
QUANTISED = ("INT8", "FP8")


def as_precision(precision: object) -> str:
    if not isinstance(precision, str) or precision.upper() not in PRECISIONS:
        raise OptionError(f"precision {precision!r} is not supported. Choose from {', '.join(PRECISIONS)}.")
    return precision.upper()


def coarsest(precisions: Iterable[str]) -> str:
    return max(precisions, key=PRECISIONS.index)
