"""How far rounding may move a detection. docs/detections.md has the measurements behind the numbers.

Each `*_use` is an error as a share of what is allowed, so 1 is the limit.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtkit.compare.detections.boxes import in_unit_range, sizes
from trtkit.tensors import Array

_TINY = 1e-30
# At the bottom and right of the image, the last bit of a box decides whether CropAndResize samples inside or gives 0.
_EDGE_JUMP = 0.2


@dataclass(frozen=True)
class Margins:
    """Tolerances.

    Attributes:
        box: For a side of a box, as a share of its height or width.
        score: For a score's logit.
        mask: For a mask's summed error, as a share of its sum.
        proposals: The share of proposals that may lack a counterpart.
        extent: The size of a typical coordinate: about 1, or hundreds of pixels.
    """

    box: float
    score: float
    mask: float
    proposals: float
    extent: float = 1

    def box_allowance(self, boxes: Array) -> Array:
        """For each axis. A sliver that clipping left errs as much as the whole box did, hence the floor."""
        return self.box * (sizes(boxes) + self.extent / 20) + _TINY

    def side_use(self, reference: Array, candidate: Array) -> Array:
        use: Array = np.abs(candidate - reference) / np.tile(self.box_allowance(reference), 2)
        return use

    def box_use(self, reference: Array, candidate: Array) -> Array:
        use: Array = self.side_use(reference, candidate).max(axis=-1)
        return use

    def size_use(self, reference: Array, candidate: Array) -> Array:
        use: Array = (np.abs(sizes(candidate) - sizes(reference)) / self.box_allowance(reference)).max(axis=-1)
        return use

    def centre_use(self, reference: Array, candidate: Array) -> Array:
        shift = (candidate - reference)[..., :2] + (candidate - reference)[..., 2:]
        use: Array = (np.abs(shift) / 2 / self.box_allowance(reference)).max(axis=-1)
        return use

    def score_allowance(self, scores: Array) -> Array:
        slope = scores * (1 - scores) + 0.01 if in_unit_range(scores) else 1 + np.abs(scores) / 10
        allowed: Array = self.score * slope + _TINY
        return allowed

    def score_use(self, reference: Array, candidate: Array) -> Array:
        use: Array = np.abs(candidate - reference) / self.score_allowance(reference)
        return use

    def mask_use(self, reference: Array, candidate: Array, boxes: Array) -> Array:
        """For one mask a row. The floor is for a mask that is all but empty."""
        at_edge = (np.abs(boxes[:, 2:] - 1) < 1e-6).any(axis=-1)
        axes = tuple(range(1, reference.ndim))
        error, mass = (np.abs(x).sum(axis=axes) for x in (candidate - reference, reference))
        use: Array = error / ((self.mask + at_edge * _EDGE_JUMP) * (mass + 1) + _TINY)
        return use


DEFAULTS = {
    "FP32": Margins(box=5e-4, score=2e-3, mask=2e-3, proposals=0.05),
    "TF32": Margins(box=0.015, score=0.2, mask=0.06, proposals=0.1),
    "FP16": Margins(box=0.02, score=0.25, mask=0.08, proposals=0.1),
    # Scaled from FP16's by their coarser rounding, not measured.
    "BF16": Margins(box=0.08, score=1, mask=0.25, proposals=0.3),
    "INT8": Margins(box=0.15, score=1.5, mask=0.35, proposals=0.5),
    "FP8": Margins(box=0.15, score=1.5, mask=0.35, proposals=0.5),
}
