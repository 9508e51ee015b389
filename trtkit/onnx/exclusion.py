"""Mark the nodes that the user wants kept out of TensorRT."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

import onnx_ir as ir

from trtkit.errors import OptionError, suggestion
from trtkit.onnx.editing import name_of, nested_nodes, written
from trtkit.onnx.origins import Origin, origins, set_origins
from trtkit.tensors import public_name

_KEY = "trtkit.excluded_by"


def mark_excluded(model: ir.Model, patterns: Sequence[str]) -> None:
    """A pattern is an op type, or a name or name scope with `*` and `?` as wildcards."""
    if not patterns:
        return
    terms = {node: _terms(node) for node in model.graph}
    for pattern in patterns:
        matched = False
        for node, candidates in terms.items():
            if found := next((term for term in candidates if _matches(term, public_name(pattern))), None):
                matched = True
                node.metadata_props.setdefault(_KEY, pattern)
                if found in (known := origins(node)):  # report it by the name that the user meant
                    set_origins(node, [found, *known])
        if not matched:
            known_terms = sorted({text for candidates in terms.values() for term in candidates for text in term})
            raise OptionError(f"exclude names {pattern!r}, which matches no node. {suggestion(pattern, known_terms)}")


def is_excluded(node: ir.Node) -> bool:
    return _KEY in node.metadata_props


def exclusion_reason(node: ir.Node) -> str | None:
    return f"excluded by {node.metadata_props[_KEY]!r}" if is_excluded(node) else None


def _terms(node: ir.Node) -> list[Origin]:
    terms = []
    for inner in nested_nodes(node):
        terms += origins(inner)
        terms += [Origin(public_name(name), inner.op_type) for name in (name_of(inner), *map(name_of, written(inner)))]
    return terms


def _matches(term: Origin, pattern: str) -> bool:
    scope = pattern.rstrip("/")
    return pattern in term or fnmatchcase(term.name, pattern) or fnmatchcase(term.name, f"{scope}/*")
