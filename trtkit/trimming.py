"""Cut the padding off a converted model's outputs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtkit.errors import RunError
from trtkit.tensors import Tensors


@dataclass(frozen=True)
class Trimming:
    """Names the extra scalars that a padded graph gives."""

    lengths: dict[str, dict[int, str]] = field(default_factory=dict)  # by output and axis
    valid: str | None = None  # 0 if the source model would fail on these lengths

    @property
    def scalars(self) -> set[str]:
        return {name for axes in self.lengths.values() for name in axes.values()} | (
            {self.valid} if self.valid else set()
        )

    def apply(self, values: Tensors) -> None:
        if self.valid is not None and not values[self.valid]:
            raise RunError(
                "For this feed, a tensor whose length depends on the data is too short for what reads it, or does not "
                "fit another. Run it on the source model to see where. If that takes it, convert with lower=False."
            )
        for name, axes in self.lengths.items():
            values[name] = _trimmed(values[name], {axis: int(values[length]) for axis, length in axes.items()})


def _trimmed(array: Any, lengths: dict[int, int]) -> Any:
    if not isinstance(array, np.ndarray):  # a GpuArray
        return array.corner(lengths)
    return array[tuple(slice(lengths.get(axis)) for axis in range(array.ndim))].copy()
