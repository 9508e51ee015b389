"""Boxes and scores that are hard for non-maximum suppression."""

import numpy as np
from hypothesis import strategies as st

KINDS = ("scattered", "crowded", "lattice", "chain", "degenerate", "quiet", "flat", "wild")
cases = st.tuples(st.sampled_from(KINDS), st.integers(0, 2**16))


def candidates(kind, seed, rows, classes=1, kinds=1):
    """Boxes as [rows, kinds, 4] and scores as [rows, classes]."""
    random = np.random.default_rng(seed)
    size = (rows, kinds, 2)
    corners, sides = random.uniform(-0.2, 1, size), random.uniform(0.02, 0.4, size)
    scores = random.uniform(0, 1, (rows, classes))
    if kind == "crowded":  # a few objects hide all the others from a list of the best scores
        crowd = random.uniform(size=rows) < 0.9
        corners[crowd] = random.integers(0, 2, (crowd.sum(), 1, 2)) * 0.5 + random.normal(
            0, 0.002, (crowd.sum(), kinds, 2)
        )
        sides[crowd], scores = 0.3, np.where(crowd[:, None], 0.7 + 0.3 * scores, 0.7 * scores)
    elif kind == "lattice":  # scores tie, and overlaps are exactly at the threshold
        corners, sides, scores = (
            random.integers(0, 6, size) / 8,
            random.integers(1, 4, size) / 8,
            (scores * 8).round() / 8,
        )
    elif kind == "chain":  # each box's fate depends on the one before it
        corners, sides = np.arange(rows)[:, None, None] * [0, 0.002] * np.ones(size), np.full(size, 0.01)
        scores = np.linspace(1, 0.4, rows)[:, None] - scores * 1e-6
    elif kind == "degenerate":  # flipped and empty
        sides *= random.choice([-1, 0, 1, 1], size)
    elif kind == "quiet":
        scores *= 0.2
    elif kind == "flat":
        scores[:] = 0.5
    elif kind == "wild":
        scores = random.choice([np.inf, -np.inf, np.nan, -3, 0, 0.6, 0.9], scores.shape)
    return np.concatenate([corners, corners + sides], 2).astype(np.float32), scores.astype(np.float32)
