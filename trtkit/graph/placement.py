"""Build engines for as much of a graph as TensorRT takes, and find out why it refuses the rest."""

from __future__ import annotations

import dataclasses
import functools
import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import onnx_ir as ir

from trtkit.graph.bounds import TensorBounds
from trtkit.graph.culprits import Reasons, Search
from trtkit.graph.eligibility import reason_to_keep_out
from trtkit.graph.options import Options
from trtkit.graph.partition import Part, extract, partition, without_engines
from trtkit.graph.program import Step
from trtkit.nms.expand import expand_selections, has_fast_form
from trtkit.onnx import reasons
from trtkit.onnx.convolutions import has_fp32_convolution
from trtkit.onnx.editing import insert_before, is_op, name_of, reads, subgraphs
from trtkit.onnx.packing import pack
from trtkit.precision.plan import PrecisionPlan
from trtkit.trt.builder import Builder
from trtkit.trt.protocol import Refusal, Request

_MOST_RESHUFFLES = 1  # each can leave new small islands, on and on through a large graph


class Placement:
    def __init__(
        self,
        model: ir.Model,
        bounds: TensorBounds,
        options: Options,
        plan: PrecisionPlan,
        builder: Builder,
        *,
        dry_run: bool = False,
    ) -> None:
        self._model, self._bounds, self._options = model, bounds, options
        self._plan, self._builder, self._dry_run = plan, builder, dry_run
        self.refused: Reasons = {}  # by TensorRT itself

    def run(self) -> tuple[list[tuple[Part, Step | None]], Reasons]:
        """The parts in running order, each with its engine if it has one, and why each other node is left out."""
        kept_out = {node: reason for node in self._model.graph if (reason := reason_to_keep_out(node))}
        refused = self.refused
        built: dict[Part, Step] = {}
        parsed: set[Part] = set()
        while True:
            parts, outside = self._partition(kept_out | refused)
            built, known = {part: built[part] for part in parts if part in built}, len(refused)
            for part in parts:
                # After a refusal the later parts may change, so they are only searched for more.
                parse_only = self._dry_run or len(refused) > known
                if not part.in_engine or part in built or (parse_only and part in parsed):
                    continue
                attempt = functools.partial(self._build, parse_only=parse_only)
                if isinstance(result := attempt(part), Refusal):
                    refused |= Search(attempt, self._can_plan, len(self._model.graph)).culprits(part, result)
                elif parse_only and not self._dry_run:
                    parsed.add(part)
                else:
                    built[part] = result
            if len(refused) == known:
                return [(part, built.get(part)) for part in parts], outside

    def _can_plan(self, value: ir.Value) -> bool:
        return value.dtype is not None and self._bounds.shape(value) is not None

    def _partition(self, refused: Reasons) -> tuple[list[Part], Reasons]:
        outside, reshuffles = dict(refused), 0
        while True:
            parts = partition(self._model.graph, outside)
            if more := self._unplannable(parts):
                outside |= more
                continue
            outside |= (small := self._too_small(parts))
            if not small:
                return parts, outside
            if (reshuffles := reshuffles + 1) > _MOST_RESHUFFLES:
                return without_engines(parts, outside), outside

    def _unplannable(self, parts: list[Part]) -> Reasons:
        """An engine needs the range of each input's shape before it is built."""
        found: Reasons = {}
        for part in parts:
            inputs = set(part.inputs)
            for node in part.nodes if part.in_engine else ():
                for value in reads(node):
                    crosses = value in inputs or value.producer() in found
                    if crosses and not self._can_plan(value):
                        found[node] = reasons.UNPLANNED
        return found

    def _too_small(self, parts: list[Part]) -> Reasons:
        least = self._options.minimum_segment_size
        small = [part for part in parts if part.in_engine and len(part.nodes) < least and len(parts) > 1]
        return {node: reasons.SMALL.format(least) for p in small for node in p.nodes}

    def _build(self, part: Part, *, parse_only: bool) -> Step | Refusal:
        if parse_only or not any(map(has_fast_form, part.nodes)):
            return self._prepared(part, self._segment(part), self._builder, fast=False, parse_only=parse_only)()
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
        self._plan.apply(segment)
        _copy_loop_conditions(segment)
        return segment

    def _prepared(
        self, part: Part, segment: ir.Model, builder: Builder, *, fast: bool, parse_only: bool = False
    ) -> Callable[[], Step | Refusal]:
        """The build itself, which no longer reads the graph. Consumes `segment`."""
        exact = expand_selections(segment, self._bounds.typical, fast=fast)
        # For an engine with a branch, TensorRT-RTX's estimate of the memory that given shapes need is garbage.
        plain = not any(subgraphs(node) or is_op(node, "LSTM", "GRU", "RNN") for node in segment.graph)
        request = Request(tf32=self._options.precision != "FP32", memory_follows_shapes=plain, parse_only=parse_only)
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
            if isinstance(plan, Refusal):
                return plan
            convolves = None if parse_only else has_fp32_convolution(model)
            return Step(*names, inner, model, plan, request, exact, fp32_convolution=convolves)

        return build


def _copy_loop_conditions(segment: ir.Model) -> None:
    """TensorRT's parser names a loop's condition as the body does, even if it is one of the engine's inputs."""
    for node in list(segment.graph.all_nodes()):
        if is_op(node, "Loop") and len(node.inputs) > 1 and (condition := node.inputs[1]) in segment.graph.inputs:
            node.replace_input_with(1, insert_before(node, "Identity", [condition], ir.DataType.BOOL))
