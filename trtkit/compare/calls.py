"""Call a runner on behalf of a comparison, trusting it with nothing."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from trtkit.cutoffs import Cutoffs
from trtkit.errors import RunError
from trtkit.feeds import Feed, as_array, as_arrays
from trtkit.runners.base import Runner
from trtkit.tensors import Arrays, Shape, ShapeRange, TensorSpec


@dataclass(frozen=True)
class Facts:
    """What an active runner says of itself."""

    inputs: Mapping[str, TensorSpec]
    typical_shapes: Mapping[str, Shape]
    planned_shapes: Mapping[str, tuple[ShapeRange, ...]]
    precision: str
    cutoffs: Cutoffs | None


class Mishap(Exception):
    """What befell an isolated runner. After a `"Crash"` or a `"Timeout"` it cannot go on; after an `"Error"` it can."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message


class Caller(Protocol):
    def __enter__(self) -> Facts: ...

    def __exit__(self, *error: Any) -> None: ...

    def call(self, feed: Feed, iteration: int) -> tuple[Arrays, float]:
        """The outputs, and the seconds that they took."""


class LocalCaller:
    """A runner may write to its feed or reuse its outputs' memory, so both are copied."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def __enter__(self) -> Facts:
        runner = self._runner.__enter__()
        return Facts(runner.inputs, runner.typical_shapes, runner.planned_shapes, runner.precision, runner.cutoffs)

    def __exit__(self, *error: Any) -> None:
        self._runner.__exit__(*error)

    def call(self, feed: Feed, iteration: int) -> tuple[Arrays, float]:
        own = snapshot(feed)
        start = time.perf_counter()
        outputs = self._runner.infer(own)
        seconds = time.perf_counter() - start
        arrays = as_arrays(outputs, f"The result of {self._runner.name}", RunError)
        return {name: array.copy() for name, array in arrays.items()}, seconds


def snapshot(feed: Feed) -> dict[str, Any]:
    """A copy. Python's numbers and lists stay such, since they take the dtype of the input."""
    return {
        name: np.array(as_array(name, value)) if hasattr(value, "dtype") else _literal_copy(value)
        for name, value in feed.items()
    }


def _literal_copy(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_literal_copy, value))
    return value.copy() if isinstance(value, np.ndarray | bytearray) else value


def shared_signature(facts: Iterable[Facts]) -> tuple[dict[str, TensorSpec], dict[str, tuple[ShapeRange, ...]]]:
    """The inputs, with each open size filled in by a runner that fixes it; and the shapes that one is built for."""
    inputs: dict[str, TensorSpec] = {}
    planned: dict[str, tuple[ShapeRange, ...]] = {}
    for own in facts:
        for name, offer in own.inputs.items():
            known = inputs.setdefault(name, offer)
            if known.shape is None:
                inputs[name] = TensorSpec(known.dtype, offer.shape)
            elif offer.shape is not None and len(offer.shape) == len(known.shape):
                sizes = (b if a is None else a for a, b in zip(known.shape, offer.shape, strict=True))
                inputs[name] = TensorSpec(known.dtype, tuple(sizes))
        typical = {name: (ShapeRange.covering([shape]),) for name, shape in own.typical_shapes.items()}
        planned = typical | dict(own.planned_shapes) | planned
    return inputs, planned
