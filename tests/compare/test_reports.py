import base64
import dataclasses
import io
import json
import math
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.compare.detector import listed
from tests.models import python
from trtkit import Comparator, Comparison, ComparisonError, Failure, FileError, FunctionRunner, OptionError, Tolerance
from trtkit.compare.findings import Box, Details, Element, OutputSummary, Picture
from trtkit.compare.reports import html, junit, wording
from trtkit.display import printable

SCRIPT = "<script>alert(1)</script>"
COUNTS = ("tests", "failures", "errors", "skipped")


class Page(HTMLParser):
    """The tags of some HTML, and the words that a reader sees."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)
        self.words = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += "" if self.cdata_elem == "style" else data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


def page(result):
    return Page(html.render(result))


def document(result):
    return json.loads(result.to_json(), parse_constant=pytest.fail)


def suites(result):
    return ElementTree.fromstring(junit.render(result).encode())


def counts(suite):
    return [int(suite.get(name)) for name in COUNTS]


def rows(result):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in str(result).splitlines() if line[0] == "|"][1:]


def summary(runner, output, error=0.0):
    return OutputSummary(runner, output, 0, np.dtype("float32"), (2,), "FP32", error, np.array([0, error]))


@pytest.fixture(scope="module")
def failed():
    reference = {"good": np.float32([1, 2]), "bad": np.float32([[1, 2], [3, 4]])}
    candidate = {"good": np.float32([1, 2.03125]), "bad": np.float32([[1, 2], [3.5, 4]])}
    return Comparator(Tolerance(atol=0.125)).compare(reference, candidate)


def test_the_terminal_says_where_and_how_much(failed):
    lines = str(failed).splitlines()
    assert lines[0] == "FAILED: candidate against reference, on 1 feed."
    assert rows(failed) == [
        ["failed", "bad", "float32 [2, 2]", "0.5", "FP32"],
        ["passed", "good", "float32 [2]", "0.0312", "FP32"],
    ]
    details = [" ".join(line.split()) for line in lines[lines.index(f"  {failed.failures[0]}") + 1 :]]
    assert details == [
        "Out of tolerance: 1 of 4 (25%). atol=0.51 or rtol=0.17 would pass.",
        "worst at reference candidate error allowed",
        "[1, 0] 3 3.5 0.5 0.125",
        "values min max mean std NaN/Inf",
        "reference 1 4 2.5 1.118 0",
        "candidate 1 4 2.625 1.1924 0",
        "error count",
        f"0 3 {'#' * 40}",
        f"<1e0 1 {'#' * 14}",
    ]
    with pytest.raises(ComparisonError) as raised:
        failed.raise_if_failed()
    assert str(raised.value) == repr(failed)


def test_timings_are_medians_of_the_runners_that_ran():
    result = Comparison(["a", "b", "c"], 3, [], {"a": [0.001, 0.002, 9], "b": [1.5], "c": []})
    assert str(result).splitlines() == [
        "PASSED: b, c against a, on 3 feeds.",
        "  a: 2 ms a feed (median of 3 feeds)",
        "  b: 1500 ms a feed (median of 1 feed)",
    ]
    assert "a: 2 ms a feed" in page(result).words
    assert document(result)["timings"] == result.timings


def test_a_share_is_never_rounded_to_none_or_all():
    assert [wording.share(part, 10**6) for part in (1, 2500, 999_999, 10**6)] == ["<0.1%", "0.25%", ">99.9%", "100%"]


def test_text_has_no_error_and_no_tolerance():
    result = Comparator().compare({"y": ["cat"]}, {"y": ["dog"]})
    assert rows(result) == [["failed", "y", "string [1]", "-", "FP32"]]
    assert "(100%). No tolerance would pass. worst at" in " ".join(str(result).split())
    assert str(result).splitlines()[-1].split() == ["[0]", "'cat'", "'dog'", "-", "-"]


def test_json_holds_everything(failed):
    found = document(failed)
    (failure,) = found.pop("failures")
    details, outputs = failure.pop("details"), found.pop("outputs")
    runners = ["reference", "candidate"]
    assert found == {"format": 1, "passed": False, "runners": runners, "iterations": 1, "timings": {}, "pictures": []}
    assert Failure(**failure) == failed.failures[0]
    assert (details["wrong"], details["size"], details["share"], details["passing_atol"]) == (1, 4, 0.25, 0.51)
    assert details["worst"] == [{"index": [1, 0], "reference": 3, "candidate": 3.5, "error": 0.5, "allowed": 0.125}]
    assert details["candidate"]["mean"] == 2.625
    assert outputs[1] == {
        "runner": "candidate",
        "output": "bad",
        "verdict": "failed",
        "dtype": "float32",
        "shape": [2, 2],
        "precision": "FP32",
        "iteration": 0,
        "largest_error": 0.5,
        "histogram": {"exact": 3, "lowest": -1, "counts": [1], "not_finite": 0},
        "sampled": False,
    }


@pytest.mark.parametrize(
    ("value", "shown", "stored"),
    [
        (math.nan, "nan", "NaN"),
        (-math.inf, "-inf", "-Infinity"),
        (1 + 2**-23, "1.00000012", 1 + 2**-23),
        (complex(1, math.inf), "1+infj", {"real": 1, "imag": "Infinity"}),
        (2**64 - 1, "18446744073709551615", "18446744073709551615"),
        (10**5000, "0...0", "1" + "0" * 5000),
        (True, "True", True),
        ("\x1b\udc80", r"'\x1b\udc80'", "\x1b\udc80"),
        (b"\xff" * 3_000_000, r"\xff'... (3,000,000 long)", {"base64": "/" * 4_000_000}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_value_is_shown_briefly_and_stored_exactly(value, shown, stored):
    details = Details(1, 1, (Element((), 1.0, value, None, 0),))
    result = Comparison(["a", "b"], 1, [Failure("y", "Tolerance", 0, "differs", "b", details)], {})
    for text in (str(result), page(result).text, suites(result).find(".//failure").text):
        assert shown in text
        assert len(text) < 2500
    candidate = document(result)["failures"][0]["details"]["worst"][0]["candidate"]
    assert (candidate, type(candidate)) == (stored, type(stored))


def test_junit_has_a_case_for_each_output(failed):
    root = suites(failed)
    assert counts(root) == counts(root[0]) == [2, 1, 0, 0]
    good, bad = root.iter("testcase")
    assert (good.attrib, len(good)) == ({"classname": "trtkit.candidate", "name": "good"}, 0)
    assert bad[0].attrib == {"type": "Tolerance", "message": failed.failures[0].message}
    assert "worst at" in bad[0].text


@pytest.mark.parametrize(("crashed", "verdicts"), [("a", ["incomplete"] * 2), ("b", ["incomplete", "passed"])])
def test_what_was_judged_before_a_crash_is_not_green(crashed, verdicts):
    crash = Failure(None, "Crash", None, "it died", crashed)
    result = Comparison(["a", "b", "c"], 1, [crash], {}, [summary("b", "y"), summary("c", "y")])
    assert [row[:2] for row in rows(result)] == [[verdicts[0], "b"], [verdicts[1], "c"]]
    assert [output["verdict"] for output in document(result)["outputs"]] == verdicts
    assert counts(suites(result)) == [3, 0, 1, verdicts.count("incomplete")]
    assert ("passed" in page(result).words) == ("passed" in verdicts)


def test_results_that_end_early_are_not_green():
    result = Comparator().compare([{"y": 1.0}] * 2, [{"y": 1.0}])
    assert [row[:2] for row in rows(result)] == [["incomplete", "y"]]
    assert counts(suites(result)) == [2, 0, 1, 1]


def test_a_run_that_judged_nothing_is_red():
    result = Comparator().compare({}, {})
    assert "FAILED" in page(result).words
    assert "No output was judged" in page(result).words
    assert counts(suites(result)) == [1, 0, 1, 0]
    assert document(result)["passed"] is False


def test_large_reports_are_bounded_and_hide_no_kind_of_failure():
    failures = [Failure("y7", "Tolerance", feed, "wrong", "b") for feed in range(9998)]
    failures += [Failure("y1999", "Shape", 9998, "reshaped", "b"), Failure(None, "Crash", 9999, "it died", "c")]
    outputs = [summary("b", f"y{index}", math.nan if index == 5 else index) for index in range(2000)]
    result = Comparison(["a", "b", "c"], 10_000, failures, {}, outputs)
    assert [row[2] for row in rows(result)[:4]] == ["y1999", "y7", "y5", "y1998"]
    notebook = Page(result._repr_html_()).words
    for text, outputs, failures in ((str(result), 20, 10), (notebook, 20, 10), (page(result).words, 200, 100)):
        assert text.index("it died") < text.index("wrong") < text.index("reshaped") < text.rindex("wrong")
        assert f"and {2000 - outputs} more outputs: {2000 - outputs} passed" in text
        assert f"and {10_000 - failures} more" in text
        assert len(text) < 200 * outputs
    assert counts(suites(result)) == [2001, 2, 1, 0]
    assert [len(document(result)[key]) for key in ("outputs", "failures")] == [2000, 10_000]


def test_the_page_stands_alone_and_charts_each_output(failed):
    shown = page(failed)
    (policy,) = (meta["content"] for meta in shown.all("meta") if meta.get("http-equiv") == "Content-Security-Policy")
    assert "default-src 'none'; script-src 'none'" in policy
    assert not re.search(r"<script|<link|https?:|url\(|@import", html.render(failed))
    assert [float(bar["width"]) for bar in shown.all("rect")] == [160, 53.3, 160, 160]
    assert "sample" not in shown.words


def test_a_sampled_histogram_says_so():
    values = np.linspace(1, 2, 100_000)
    result = Comparator().compare({"y": values}, {"y": values + 1e-7})
    assert f"a sample of {result.outputs[0].errors.size:,} values" in page(result).words
    assert document(result)["outputs"][0]["sampled"]


def test_notebook_styles_reach_only_the_report(failed):
    fragment = failed._repr_html_()
    (style,) = re.findall(r"<style>(.*?)</style>", fragment, re.DOTALL)
    selectors = ",".join(re.findall(r"([^{}]+)\{", re.sub(r"\([^{}]*?\)", "", style))).split(",")
    assert {selector.split()[0] for selector in selectors} == {".trtkit-report"}
    assert Page(fragment).tags[0][1]["class"].startswith("trtkit-report")
    assert not {"html", "body", "meta"} & {tag for tag, _ in Page(fragment).tags}


def test_both_sides_boxes_lie_on_the_image():
    reference, candidate = listed([((0.1, 0.2, 0.5, 0.8), 0.9, 3)]), listed([((0.5, 0.25, 1.0, 0.75), 0.6, 7)])
    runners = [FunctionRunner(lambda _: reference), FunctionRunner(lambda _: candidate)]
    result = Comparator().run(runners, [{"image": np.full((1, 40, 60, 3), (200, 30, 30), np.uint8)}])
    shown = page(result)
    boxes = [[float(rect[key][:-1]) for key in ("x", "y", "width", "height")] for rect in shown.all("rect")]
    assert boxes == [[20, 10, 60, 40], [25, 50, 50, 50]]
    assert "reference: 3 · 0.90 candidate: 7 · 0.60" in shown.words
    image = Image.open(io.BytesIO(base64.b64decode(shown.all("img")[0]["src"].removeprefix("data:image/jpeg;base64,"))))
    assert image.size == (60, 40)
    assert image.getpixel((5, 5)) == pytest.approx((200, 30, 30), abs=3)
    assert document(result)["pictures"][0]["candidate"] == [dataclasses.asdict(result.pictures[0].candidate[0])]
    unfed = page(Comparator().compare(reference, candidate))
    assert (unfed.all("img"), unfed.all("rect")) == ([], shown.all("rect"))


def test_broken_boxes_are_cut_to_the_picture_or_counted():
    boxes = Box(math.inf, 0.5, 0.25, -3, None, math.nan), Box(math.nan, 0, 1, 1, None, None)
    result = Comparison(["a", "b"], 1, [], {}, pictures=[Picture("b", 0, 0, False, None, (), boxes)])
    (rect,) = page(result).all("rect")
    assert [float(rect[key][:-1]) for key in ("x", "y", "width", "height")] == [25, 0, 75, 50]
    assert "2 boxes, 1 drawn" in page(result).words
    assert document(result)["pictures"][0]["candidate"][0]["left"] == "Infinity"


def named(name):
    """A comparison with the name in every place that takes text."""
    details = Details(1, 1, (Element((0,), name, name.encode(errors="surrogatepass"), None, 0),))
    failures = [Failure(name, name, 0, name, name, details), Failure(None, name, None, name, name)]
    boxes = (Box(0, 0, 1, 1, name, 0.5),)
    pictures = [Picture(name, 0, 0, True, None, boxes, boxes)]
    return Comparison([f"{name}!", name, "c"], 1, failures, {name: [1.0]}, [summary(name, name)], pictures)


HOSTILE = [SCRIPT, "]]>", "\x1b[2J", "\x9b", "\0", "\r\n", "\udc80", "\ufffe", "\u202e", "[/red]", "{{7*7}}", "\"'>&"]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(HOSTILE) | st.text(max_size=3), min_size=1, max_size=4).map("".join).filter(len))
@example("".join(HOSTILE))
def test_a_name_stays_text(name):
    result, shown = named(name), printable(name)
    assert str(result).replace("\n", "").isprintable()
    assert f"  {shown}: {shown}: {shown}" in str(result).split("\n")
    assert document(result)["failures"][0]["output"] == name
    assert [case.get("name") for case in suites(result).iter("testcase")] == [f"run ({shown})", shown]
    for render in (html.render, html.render_fragment):
        hostile = Page(render(result).encode().decode())
        assert hostile.tags == Page(render(named("plain"))).tags
        assert shown in hostile.text


def test_save_picks_the_format_by_suffix(failed, tmp_path):
    for name, text in {
        "a.JSON": failed.to_json(),
        "a.Html": html.render(failed),
        "a.xml": junit.render(failed),
    }.items():
        failed.save(str(tmp_path / "new" / name))
        assert (tmp_path / "new" / name).read_text("utf-8") == f"{text}\n"
    for name in ("a.txt", "json"):
        with pytest.raises(OptionError, match=r"\.json, \.html or \.xml"):
            failed.save(tmp_path / name)
    with pytest.raises(FileError):
        failed.save(tmp_path / "new" / "a.xml" / "b.xml")
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_a_verdict_alone_renders_nothing():
    code = """
        import sys
        from trtkit import Comparator
        assert not Comparator().compare({"y": 1.0}, {"y": 2.0})
        print(sorted({"jinja2", "rich", "PIL", "trtkit.compare.reports"} & set(sys.modules)))
    """
    assert python(code) == "[]"
