"""How one call of a step is to be made."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from trtkit.tensors import Tensors

CLOSED = "The runner was closed during the call. Finish all calls inside its `with` block."

Pending = Callable[[], Tensors]  # waits for a call's outputs; called once
Part = Literal["copy in", "run", "layer", "copy out"]


class Terms(NamedTuple):
    """The default is a call that is waited for at once, and whose outputs come to the host."""

    on_gpu: frozenset[str] = frozenset()  # the outputs that an engine leaves there
    overlapped: bool = False  # the caller may change the feed before it waits
    review: Callable[[Tensors, Tensors], Tensors] | None = None  # of the outputs and the feed; has the last word
    note: Callable[[Part, str, float], None] | None = None  # is told each part's seconds, with a layer's name
