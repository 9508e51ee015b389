"""Time several runners side by side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from trtkit.measuring.turns import EachCall, by_calls, take_turns


def milliseconds(
    contenders: dict[str, Callable[[Any], object]], feeds: list[Any], calls: int, rounds: int = 10
) -> dict[str, np.ndarray]:
    """`calls` is for each round. One more round comes first, to warm up."""
    for count in (1, rounds):
        clocks = {name: EachCall(infer) for name, infer in contenders.items()}
        take_turns(clocks, feeds, count, by_calls(calls * count, count))
    return {name: clock.kept * 1e3 for name, clock in clocks.items()}
