"""The thresholds at which a detector keeps or drops a box."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Cutoffs:
    """Those of a model's last non-maximum suppression. `None` is one that the graph does not fix.

    Attributes:
        score: A box must score above this.
        overlap: A box is dropped if its IoU with a better one of its class is above this.
        per_class, total: The most boxes kept of one class, and of all.
        two_stage: Whether the boxes come from proposals that an earlier suppression chose.
    """

    score: float | None
    overlap: float | None
    per_class: int | None
    total: int | None
    two_stage: bool
