"""Time an engine's layers."""

from __future__ import annotations

from typing import Any


def layer_timer(api: Any, context: Any) -> Any:
    """An `IProfiler`, set on the context for good, whose `read` gives the last call's layers and seconds."""

    class LayerTimer(api.IProfiler):  # type: ignore[misc]
        def report_layer_time(self, layer: str, milliseconds: float) -> None:
            self._layers.append((layer, milliseconds / 1e3))

        def read(self, context: Any) -> list[tuple[str, float]]:
            self._layers: list[tuple[str, float]] = []
            context.report_to_profiler()
            return self._layers

    context.profiler, context.enqueue_emits_profile = (timer := LayerTimer()), False
    return timer
