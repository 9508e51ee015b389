"""Find the nodes for which TensorRT refuses a part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtkit.graph.partition import Part, make_part
from trtkit.onnx.editing import is_op, name_of, nested_nodes, reads
from trtkit.trt.protocol import Refusal

Reasons = dict[ir.Node, str]

_WINDOW, _LARGE_GRAPH = 128, 2048  # nodes
_SLOW_TO_BUILD = ("LSTM", "GRU", "RNN", "Loop", "Scan", "If")
_STEPS_AFTER_A_HANG = 16


@dataclass(frozen=True)
class Search:
    attempt: Callable[..., object]  # builds a part, or with `parse_only` just parses it
    can_plan: Callable[[ir.Value], bool]
    graph_size: int

    def culprits(self, part: Part, refusal: Refusal) -> Reasons:
        """At least one node of the part, with its reason."""
        if named := _named(part.nodes, refusal):
            return named | self._survey(part.nodes, named)
        readers = [node for node in part.nodes if any(value.name in refusal.inputs for value in reads(node))]
        return dict.fromkeys(readers, refusal.reason) or self._slow_alone(part, refusal) or self._bisect(part, refusal)

    def _survey(self, nodes: Sequence[ir.Node], named: Reasons) -> Reasons:
        """The parser may stop at its first error. Offering all that is left again after each would be quadratic."""
        found: Reasons = {}
        start = _after(nodes, named) if self.graph_size > _LARGE_GRAPH else len(nodes)
        while window := nodes[start : start + _WINDOW]:
            refusal = self._alone(window, parse_only=True)
            found |= (more := {} if refusal is None else _named(window, refusal))
            start += _after(window, more) if more else _WINDOW
        return found

    def _slow_alone(self, part: Part, refusal: Refusal) -> Reasons:
        """After a hang, try the likely nodes one by one: each costs a timeout only if it is at fault."""
        suspects = [node for node in part.nodes if is_op(node, *_SLOW_TO_BUILD)] if refusal.hung else []
        results = {node: self._alone([node]) for node in suspects if len(part.nodes) > 1}
        return {node: result.reason for node, result in results.items() if result and result.hung}

    def _bisect(self, part: Part, refusal: Refusal) -> Reasons:
        """The last node of the shortest leading run that fails. This needs no word from TensorRT."""
        good, bad = 0, len(part.nodes)
        words = {word.strip("():,.[]'\"") for word in refusal.reason.split()}
        # If the message names a node, cutting just after and just before it may settle the matter.
        hints = [cut for index, node in enumerate(part.nodes) if node.name in words for cut in (index + 1, index)][:2]
        while bad - good > 1:
            # A build that succeeds is far cheaper than one that hangs, so then the search creeps up from below.
            step = max(1, (bad - good) // (_STEPS_AFTER_A_HANG if refusal.hung else 2))
            cut = next((cut for cut in hints if good < cut < bad), good + step)
            if isinstance(result := self.attempt(make_part(part.nodes[:cut], in_engine=True)), Refusal):
                bad, refusal = cut, result
            else:
                good = cut
        return {part.nodes[bad - 1]: refusal.reason}

    def _alone(self, nodes: Sequence[ir.Node], **how: bool) -> Refusal | None:
        part = make_part(nodes, in_engine=True)
        result = self.attempt(part, **how) if all(map(self.can_plan, part.inputs)) else None
        return result if isinstance(result, Refusal) else None


def _named(nodes: Sequence[ir.Node], refusal: Refusal) -> Reasons:
    inner = ((node, name_of(nested)) for node in nodes for nested in nested_nodes(node))
    return {node: refusal.nodes[name] for node, name in inner if name in refusal.nodes}


def _after(nodes: Sequence[ir.Node], found: Reasons) -> int:
    return next(index for index, node in enumerate(nodes, 1) if node in found)
