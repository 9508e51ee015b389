"""The figures of a profile."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class LayerTime:
    """A layer, under the name that its back end gives it. Fused nodes are one layer.

    Attributes:
        share: Its part of its segment's `run`, from 0 to 1.
        seconds: That share of the `run`.
        measured: The seconds that were read off, which timing each layer inflates.
    """

    name: str
    share: float
    seconds: float
    measured: float


@dataclass(frozen=True)
class SegmentTime:
    """The seconds that a segment of the report takes.

    Attributes:
        index: Its place in `report.segments`.
        nodes: How many it holds.
        copy_in, copy_out: To and from the GPU, with staging on the host.
        layers: The slowest first. It is empty if the back end does not time them.
    """

    index: int
    backend: str
    nodes: int
    copy_in: float
    run: float
    copy_out: float
    layers: tuple[LayerTime, ...]

    @property
    def seconds(self) -> float:
        return self.copy_in + self.run + self.copy_out


def shares_of(run: float, measured: Mapping[str, float]) -> tuple[LayerTime, ...]:
    total = sum(measured.values()) or 1.0
    slowest_first = sorted(measured.items(), key=lambda item: -item[1])
    return tuple(LayerTime(name, seconds / total, run * seconds / total, seconds) for name, seconds in slowest_first)


def slowest_layers(segments: Iterable[SegmentTime]) -> list[tuple[SegmentTime, LayerTime]]:
    return sorted(((s, layer) for s in segments for layer in s.layers), key=lambda pair: -pair[1].seconds)
