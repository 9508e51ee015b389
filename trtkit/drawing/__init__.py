"""Reports and charts for a notebook or a page: plain HTML and CSS, with no script and nothing to load."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2

from trtkit.display import clipped, counted, printable

BACKENDS = {"tensorrt": "TensorRT", "onnxruntime": "ONNX Runtime", "tensorflow": "TensorFlow"}


class Part(NamedTuple):
    kind: str  # picks the colour
    length: float  # from 0 to 1
    hint: str = ""


class Bar(NamedTuple):
    label: str
    parts: Sequence[Part]
    cells: Sequence[str]
    start: float = 0.0


def render(template: str, fields: Mapping[str, Any], page: str | None = None) -> str:
    """A fragment; or, given the kind of `page`, a whole one named after the `title` in `fields`."""
    outer = _environment().get_template("page.html" if page else "fragment.html")
    return outer.render(fields, body=template, page=page and f"{page}: {clipped(fields['title'])}")


@functools.cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader(__name__)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(BACKENDS=BACKENDS, counted=counted)
    environment.filters.update(clipped=clipped, printable=printable)
    return environment
