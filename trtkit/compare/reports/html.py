"""A comparison as one self-contained page, or as a fragment for a notebook."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import jinja2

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
    return _fill("page.html", comparison, _Most(outputs=200, failures=100, unfolded=3, histograms=24, pictures=8))


def render_fragment(comparison: Comparison) -> str:
    return _fill("report.html", comparison, _Most(outputs=20, failures=10, unfolded=1, histograms=3, pictures=2))


def _fill(template: str, comparison: Comparison, most: _Most) -> str:
    overview = Overview.of(comparison, most.outputs, most.failures)
    charted = {(f.runner, f.output) for f in overview.failures if f.details and f.details.histogram}
    uncharted = [
        outcome
        for outcome in overview.outcomes
        if outcome.summary and outcome.summary.errors is not None and (outcome.runner, outcome.output) not in charted
    ]
    fields = {"comparison": comparison, "overview": overview, "uncharted": uncharted, "most": most}
    return _environment().get_template(template).render(fields)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, pictures=pictures, detailed=detailed, INCOMPLETE=INCOMPLETE)
    environment.filters["clipped"] = wording.clipped
    return environment
