"""Find dropout, which TensorFlow has written as a handful of plain ops in several ways over the years."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from trtkit.tf.branches import Scalars
from trtkit.tf.graph import producer
from trtkit.tf.nodes import data_ancestors, data_inputs
from trtkit.tf.prune import FEEDABLE

UNIFORM = {"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"}
_ADDS = ("Add", "AddV2")
_TRIAL = 0.25  # stands in for a placeholder, to see whether the scale makes up for what is dropped


class Dropout(NamedTuple):
    node: Any  # gives the result
    source: str
    knobs: set[str]  # the placeholders that set its rate
    drops: bool


def find_dropouts(nodes: Mapping[str, Any], among: Collection[str]) -> list[Dropout]:
    if not any(nodes[name].op in UNIFORM for name in among):
        return []
    return [found for name, node in nodes.items() if name in among and (found := next(_matches(nodes, node), None))]


def _matches(nodes: Mapping[str, Any], node: Any) -> Iterator[Dropout]:
    """`x / keep * mask`, `x * scale * mask` or `where(mask, x * scale, 0)`."""
    if node.op == "Mul":
        pairs = _both_orders(node)
    elif node.op in ("Select", "SelectV2") and Scalars(nodes, {})(node.input[2]) == 0:
        pairs = [tuple(node.input[:2])]
    else:
        return
    for mask, result in pairs:
        scaled = nodes[producer(result)]
        if scaled.op not in ("Mul", "RealDiv") or not (threshold := _threshold(nodes, mask)):
            continue
        amount, is_rate = threshold
        knobs = {name for name in data_ancestors(nodes, [amount]) if nodes[name].op in FEEDABLE}
        scalars = Scalars(nodes, dict.fromkeys(knobs, _TRIAL))
        for source, factor in _both_orders(scaled)[: 2 if scaled.op == "Mul" else 1]:
            if scalars(amount) is not None and scalars(factor):
                keep = 1 - float(scalars(amount)) if is_rate else float(scalars(amount))
                if math.isclose(keep, float(scalars(factor)) ** (-1 if scaled.op == "Mul" else 1), rel_tol=1e-2):
                    yield Dropout(node, source, knobs, keep < 1)


def _threshold(nodes: Mapping[str, Any], mask: str) -> tuple[str, bool] | None:
    """The tensor in `uniform >= rate` or `floor(keep + uniform)`, and whether it is the rate."""
    node = nodes[producer(mask)]
    if node.op == "Cast":
        node = nodes[producer(node.input[0])]
    if node.op == "GreaterEqual" and _is_uniform(nodes, node.input[0]):
        return node.input[1], True
    if node.op == "Floor" and (total := nodes[producer(node.input[0])]).op in _ADDS:
        return next(((keep, False) for keep, noise in _both_orders(total) if _is_uniform(nodes, noise)), None)
    return None


def _is_uniform(nodes: Mapping[str, Any], tensor: str) -> bool:
    """Between 0 and 1. Older versions scale and shift it even for that range."""
    node = nodes[producer(tensor)]
    for ops, neutral in ((_ADDS, 0), (("Mul",), 1)):
        if node.op in ops and Scalars(nodes, {})(node.input[1]) == neutral:
            node = nodes[producer(node.input[0])]
    return node.op in UNIFORM


def _both_orders(node: Any) -> list[tuple[str, ...]]:
    first, second = data_inputs(node)
    return [(first, second), (second, first)]
