"""A comparison as JUnit XML: a suite for each runner, and a case for each output and each failure of the run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from trtkit.compare.findings import Failure
from trtkit.compare.reports.overview import INCOMPLETE, foremost, outcomes
from trtkit.compare.reports.terminal import failure_lines
from trtkit.compare.reports.wording import LONGEST_LINE
from trtkit.display import clipped, printable

if TYPE_CHECKING:
    from trtkit.compare.comparison import Comparison

_MOST_FAILURES = 10  # of one output
_COUNTED_TAGS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(comparison: Comparison) -> str:
    root = Element("testsuites", name="trtkit")
    suites: defaultdict[str, Element] = defaultdict(lambda: SubElement(root, "testsuite"))

    def case(runner: str, name: str) -> Element:
        # XML has no way to write a control character or a lone surrogate, hence `printable`.
        return SubElement(suites[runner], "testcase", classname=f"trtkit.{printable(runner)}", name=printable(name))

    for failure in comparison.failures:
        if failure.output is None:
            feed = "" if failure.iteration is None else f", feed {failure.iteration}"
            _explain(case(failure.runner, f"run ({failure.validator}{feed})"), "error", [failure])
    for outcome in outcomes(comparison):
        element = case(outcome.runner, outcome.output)
        if outcome.verdict == "failed":
            _explain(element, "failure", outcome.failures)
        elif outcome.verdict == "incomplete":
            SubElement(element, "skipped", message=INCOMPLETE)
    for runner, suite in suites.items():
        suite.attrib.update(name=printable(runner), time=f"{sum(comparison.timings.get(runner, ())):.3f}")
    for group in (root, *root):
        group.attrib.update({name: str(len(list(group.iter(tag)))) for name, tag in _COUNTED_TAGS.items()})
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}'


def _explain(case: Element, tag: str, failures: Sequence[Failure]) -> None:
    shown, left_out = foremost(failures, _MOST_FAILURES)
    element = SubElement(case, tag, type=clipped(shown[0].validator), message=clipped(shown[0].message, LONGEST_LINE))
    element.text = "\n".join([*failure_lines(shown), left_out]).rstrip()
