"""Build engines for as much of a graph as TensorRT takes, and find out why it refuses the rest."""

from __future__ import annotations

import dataclasses
import gc
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

import onnx_ir as ir

from trtkit.graph.bounds import TensorBounds
from trtkit.graph.eligibility import reason_to_keep_out
from trtkit.graph.options import Options
from trtkit.graph.partition import Part, extract, make_part, partition
from trtkit.graph.program import Step
from trtkit.nms.expand import expand_selections, has_fast_form
from trtkit.onnx.editing import is_op, name_of, nested_nodes, reads, subgraphs
from trtkit.onnx.packing import pack
from trtkit.precision.fp16 import convert_to_fp16
from trtkit.trt.builder import Builder
from trtkit.trt.protocol import Refusal, Request

Reasons = dict[ir.Node, str]


class Placement:
    def __init__(
        self, model: ir.Model, bounds: TensorBounds, options: Options, keep_fp32: Collection[str], builder: Builder
    ) -> None:
        self._model, self._bounds, self._options = model, bounds, options
        self._keep_fp32, self._builder = keep_fp32, builder

    def run(self) -> tuple[list[tuple[Part, Step | None]], Reasons]:
        """The parts in running order, each with its engine if it has one, and why each other node is left out."""
        refused = {node: reason for node in self._model.graph if (reason := reason_to_keep_out(node))}
        built: dict[Part, Step] = {}
        while True:
            parts, outside = self._partition(refused)
            built = {part: built[part] for part in parts if part in built}
            for part in parts:
                if part.in_engine and part not in built:
                    result = self._build(part)
                    if isinstance(result, Refusal):
                        refused |= self._culprits(part, result)
                        break
                    built[part] = result
            else:
                return [(part, built.get(part)) for part in parts], outside

    def _partition(self, refused: Reasons) -> tuple[list[Part], Reasons]:
        outside = dict(refused)
        while True:
            parts = partition(self._model.graph, outside)
            if not (more := self._unplannable(parts) or self._too_small(parts)):
                return parts, outside
            outside |= more

    def _unplannable(self, parts: list[Part]) -> Reasons:
        """An engine needs the range of each input's shape before it is built."""
        found: Reasons = {}
        for part in parts:
            inputs = set(part.inputs)
            for node in part.nodes if part.in_engine else ():
                for value in reads(node):
                    crosses = value in inputs or value.producer() in found
                    if crosses and (value.dtype is None or self._bounds.shape(value) is None):
                        found[node] = "the shape of its input is known only at run time"
        return found

    def _too_small(self, parts: list[Part]) -> Reasons:
        least = self._options.minimum_segment_size
        small = [part for part in parts if part.in_engine and len(part.nodes) < least and len(parts) > 1]
        return {node: f"its segment is smaller than minimum_segment_size={least}" for p in small for node in p.nodes}

    def _build(self, part: Part) -> Step | Refusal:
        if not any(map(has_fast_form, part.nodes)):
            return self._prepared(part, self._segment(part), self._builder, fast=False)()
        with ThreadPoolExecutor(1) as pool, Builder(self._builder.library, self._builder.timeout) as second:
            # The pool's build uses the builder that ends with this block, so that an interrupt need not wait for it.
            segment = self._segment(part)
            pending = pool.submit(self._prepared(part, segment.clone(), second, fast=True))
            build_standby = self._prepared(part, segment, self._builder, fast=False)
            del segment
            gc.collect()  # its weights lie in cycles, and two builders now need the memory
            standby, step = build_standby(), pending.result()
        if isinstance(step, Refusal) or isinstance(standby, Refusal):
            return step if isinstance(step, Refusal) else standby
        return dataclasses.replace(step, standby=standby)

    def _segment(self, part: Part) -> ir.Model:
        segment = extract(self._model, part)
        if self._options.precision == "FP16":
            convert_to_fp16(segment, self._keep_fp32)
        return segment

    def _prepared(self, part: Part, segment: ir.Model, builder: Builder, *, fast: bool) -> Callable[[], Step | Refusal]:
        """The build itself, which no longer reads the graph. Consumes `segment`."""
        exact = expand_selections(segment, self._bounds.typical, fast=fast)
        # For an engine with a branch, TensorRT-RTX's estimate of the memory that given shapes need is garbage.
        plain = not any(subgraphs(node) or is_op(node, "LSTM", "GRU", "RNN") for node in segment.graph)
        request = Request(tf32=self._options.precision != "FP32", memory_follows_shapes=plain)
        inner = {}
        for value, copy in zip(part.inputs, segment.graph.inputs, strict=True):
            shapes = self._bounds.shape(value)
            assert shapes is not None
            copy.shape = ir.Shape(shapes.fixed)
            if shapes.min != shapes.max:
                request.shapes[name_of(value)] = [list(shapes.min), list(shapes.opt), list(shapes.max)]
            if (content := self._bounds.content(value)) is not None:
                request.values[name_of(value)] = content
            if not value.is_graph_input():
                inner[name_of(value)] = shapes
        model = pack(segment)
        names = part.names

        def build() -> Step | Refusal:
            plan = builder.build(model, request)
            return plan if isinstance(plan, Refusal) else Step(*names, inner, model, plan, request, exact)

        return build

    def _culprits(self, part: Part, refusal: Refusal) -> Reasons:
        """At least one node of the part, with its reason."""
        named = {
            node: refusal.nodes[name_of(inner)]
            for node in part.nodes
            for inner in nested_nodes(node)
            if inner.name in refusal.nodes
        }
        readers = [node for node in part.nodes if any(value.name in refusal.inputs for value in reads(node))]
        return named or dict.fromkeys(readers, refusal.reason) or self._bisect(part, refusal)

    def _bisect(self, part: Part, refusal: Refusal) -> Reasons:
        """The last node of the shortest leading run that fails. This needs no word from TensorRT."""
        good, bad = 0, len(part.nodes)
        words = {word.strip("():,.[]'\"") for word in refusal.reason.split()}
        # If the message names a node, cutting just after and just before it may settle the matter.
        hints = [cut for index, node in enumerate(part.nodes) if node.name in words for cut in (index + 1, index)][:2]
        while bad - good > 1:
            cut = next((cut for cut in hints if good < cut < bad), (good + bad) // 2)
            result = self._build(make_part(part.nodes[:cut], in_engine=True))
            if isinstance(result, Refusal):
                bad, refusal = cut, result
            else:
                good = cut
        return {part.nodes[bad - 1]: refusal.reason}
