"""A comparison as one self-contained page, or as a fragment for a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from trtkit import drawing
from trtkit.compare.reports import pictures, wording
from trtkit.compare.reports.overview import INCOMPLETE, Overview, detailed

if TYPE_CHECKING:
    from trtkit.compare.comparison import Comparison


class _Most(NamedTuple):
    outputs: int
    failures: int
    unfolded: int
    histograms: int
    pictures: int


def render(comparison: Comparison) -> str:
    return _fill(comparison, _Most(outputs=200, failures=100, unfolded=3, histograms=24, pictures=8), whole_page=True)


def render_fragment(comparison: Comparison) -> str:
    return _fill(comparison, _Most(outputs=20, failures=10, unfolded=1, histograms=3, pictures=2), whole_page=False)


def _fill(comparison: Comparison, most: _Most, whole_page: bool) -> str:
    overview = Overview.of(comparison, most.outputs, most.failures)
    charted = {(f.runner, f.output) for f in overview.failures if f.details and f.details.histogram}
    uncharted = [
        outcome
        for outcome in overview.outcomes
        if outcome.summary and outcome.summary.errors is not None and (outcome.runner, outcome.output) not in charted
    ]
    fields = {"comparison": comparison, "overview": overview, "uncharted": uncharted, "most": most}
    fields |= {"wording": wording, "pictures": pictures, "detailed": detailed, "INCOMPLETE": INCOMPLETE}
    return drawing.render(
        "comparison.html", fields | {"title": overview.subject}, overview.verdict if whole_page else None
    )
