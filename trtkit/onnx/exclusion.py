"""Mark the nodes that the user, or a rewrite, wants kept out of TensorRT."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import onnx_ir as ir

from trtkit.errors import OptionError, suggestion
from trtkit.onnx import reasons
from trtkit.onnx.editing import name_of, nested_nodes, written
from trtkit.onnx.origins import Origin, origins, set_origins
from trtkit.tensors import public_name

_KEY = "trtkit.excluded_by"
_REASON = "trtkit.kept_out_because"


def mark_excluded(model: ir.Model, patterns: Sequence[str]) -> None:
    for node, pattern in matching(model, patterns, "exclude"):
        node.metadata_props.setdefault(_KEY, pattern)


def matching(model: ir.Model, patterns: Sequence[str], option: str) -> Iterator[tuple[ir.Node, str]]:
    """A pattern is an op type, or a name or name scope with `*` and `?` as wildcards. It must match some node."""
    terms = {node: _terms(node) for node in model.graph.all_nodes()} if patterns else {}
    for pattern in patterns:
        matched = False
        for node, candidates in terms.items():
            if found := next((term for term in candidates if _matches(term, public_name(pattern))), None):
                matched = True
                if found in (known := origins(node)):  # report it by the name that the user meant
                    set_origins(node, [found, *known])
                yield node, pattern
        if not matched:
            known_terms = sorted({text for candidates in terms.values() for term in candidates for text in term})
            raise OptionError(f"{option} names {pattern!r}, which matches no node. {suggestion(pattern, known_terms)}")


def keep_out(node: ir.Node | None, reason: str) -> None:
    assert node is not None
    node.metadata_props[_REASON] = reason


def is_excluded(node: ir.Node) -> bool:
    """A loop or a branch with only part of its body excluded is not, so that it can still give way to its body."""
    return _KEY in node.metadata_props


def exclusion_reason(node: ir.Node) -> str | None:
    excluded = next(filter(is_excluded, nested_nodes(node)), None)
    if excluded is None:
        return node.metadata_props.get(_REASON)
    return reasons.EXCLUDED.format(repr(excluded.metadata_props[_KEY]))


def _terms(node: ir.Node) -> list[Origin]:
    names = (name_of(node), *map(name_of, written(node)))
    return [*origins(node), *(Origin(public_name(name), node.op_type) for name in names)]


def _matches(term: Origin, pattern: str) -> bool:
    scope = pattern.rstrip("/")
    return pattern in term or fnmatchcase(term.name, pattern) or fnmatchcase(term.name, f"{scope}/*")
