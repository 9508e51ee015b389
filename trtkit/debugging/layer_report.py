"""What a comparison of layers found, as text and as a page."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from trtkit.debugging.findings import Divergence, Layer
from trtkit.debugging.plot import Plot
from trtkit.display import Table, counted, printable
from trtkit.errors import OptionError
from trtkit.files import PathLike, as_path, write_text

_MOST_ROWS, _MOST_ROWS_ON_A_PAGE = 40, 2000


@dataclass(frozen=True, repr=False)
class LayerComparison:
    """What `compare_layers` found: true if no tensor diverges. Prints as a table, and renders in Jupyter with a plot.

    Attributes:
        layers: The tensors that were compared, by depth.
        first: The first that diverges, if any does.
        outputs_pass: Whether the outputs are right while no tensor is exposed.
        bisected: Whether exposing many tensors hid the fault, so that `first` was found by exposing one at a time.
        left_out: How many tensors could not be paired, by reason.
        steps: Those that were judged: `"export"`, `"engine"` or both.
        precision, runner: The engines' precision, and the name of what ran them.
        emulated: Whether `CpuRunner` stood in for TensorRT.
    """

    layers: tuple[Layer, ...]
    first: Divergence | None
    outputs_pass: bool
    bisected: bool
    left_out: Mapping[str, int]
    steps: tuple[str, ...]
    precision: str
    runner: str
    emulated: bool

    def __bool__(self) -> bool:
        return self.first is None

    def __repr__(self) -> str:
        return "\n".join([*map(printable, [self._verdict(), *self._notes(_MOST_ROWS)]), self._table(_MOST_ROWS).draw()])

    def _repr_html_(self) -> str:
        return self._html(_MOST_ROWS)

    def save(self, path: PathLike) -> None:
        """Write one self-contained page."""
        if (path := as_path(path, "path")).suffix.lower() != ".html":
            raise OptionError(f"A comparison of layers saves as a page, so end {str(path)!r} in .html.")
        write_text(path, self._html(_MOST_ROWS_ON_A_PAGE, page="Layers"))

    def _verdict(self) -> str:
        if self.first is None:
            return f"None of {counted(len(self.layers), 'tensor')} diverges."
        return f"The first tensor to diverge is {self.first.name!r} ({self.first.op}), in the {self.first.step}."

    def _notes(self, most_rows: int) -> list[str]:
        emulation = ", which emulates TensorRT on the CPU and cannot show a fault of its kernels" * self.emulated
        notes = [] if self.first is None else [f"{self.first.message[0].upper()}{self.first.message[1:]}."]
        if self.first is not None and self.outputs_pass:
            notes.append("The model's outputs pass all the same.")
        if self.bisected:
            notes.append("Exposing many tensors hides the fault, so it was found by exposing one at a time.")
        notes.append(f"The engine ran in {self.precision} on {self.runner}{emulation}.")
        notes += [
            f"Left out {counted(count, 'tensor')}, each because {reason}." for reason, count in self.left_out.items()
        ]
        if len(self.layers) > most_rows:
            notes.append(f"The table has {most_rows} of {len(self.layers)} tensors; `layers` has all.")
        return notes

    def _table(self, most: int) -> Table:
        """The rows around the first that diverges, or else the last."""
        first, count = self.first and self.first.name, len(self.layers)
        middle = next((index for index, layer in enumerate(self.layers) if layer.name == first), count)
        start = max(0, min(middle - most // 2, count - most))
        rows: list[tuple[str, ...]] = []
        for layer in self.layers[start : start + most]:
            errors = (layer.errors.get(step) for step in self.steps)
            cells = ("" if e is None else f"{e:.1e}" if math.isfinite(e) else "not finite" for e in errors)
            verdict = "FIRST" if layer.name == first else " and ".join(layer.faults)
            rows.append((str(layer.depth), layer.name, layer.op, *cells, verdict))
        return Table(("depth", "tensor", "op", *(f"{step} error" for step in self.steps), "diverges"), rows)

    def _html(self, most_rows: int, page: str | None = None) -> str:
        from trtkit.drawing import render

        plot = Plot(self.layers, self.steps, self.first.name if self.first else None)
        fields = {"title": self._verdict(), "notes": self._notes(most_rows), "passed": bool(self), "plot": plot}
        return render("layers.html", fields | {"table": self._table(most_rows)}, page)
