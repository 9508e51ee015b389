"""Time several runners side by side."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np


def milliseconds(
    contenders: dict[str, Callable[[Any], object]], feeds: list[Any], calls: int, rounds: int = 10
) -> dict[str, np.ndarray]:
    """The contenders take turns, so that a drift in the clocks touches all alike. The first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, infer in contenders.items():
            for call in range(calls):
                feed = feeds[call % len(feeds)]
                start = time.perf_counter()
                infer(feed)
                times[name].append(time.perf_counter() - start)
    return {name: np.array(seconds[calls:]) * 1e3 for name, seconds in times.items()}
