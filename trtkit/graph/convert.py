"""The pipeline from an ONNX model and a shape plan to a `Program`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import onnx_ir as ir

from trtkit import lowering
from trtkit.errors import ConversionError, NoEngineError, RunError, ShapeError
from trtkit.folding.fold import fold_constants
from trtkit.folding.propagate import Propagation
from trtkit.graph.advice import advise
from trtkit.graph.bounds import TensorBounds
from trtkit.graph.flops import count_flops, is_sized_at_run_time
from trtkit.graph.options import Options
from trtkit.graph.outputs import output_specs, stated_specs
from trtkit.graph.partition import Part, extract
from trtkit.graph.placement import Placement
from trtkit.graph.program import Program, Step
from trtkit.graph.report import Fallback, Report, Segment
from trtkit.nms.cutoffs import find_cutoffs
from trtkit.onnx.editing import name_of, nested_nodes
from trtkit.onnx.opaque import SOURCE_NODES, Piece, is_tensorflow
from trtkit.onnx.origins import chief_origin
from trtkit.onnx.packing import offload_weights, pack
from trtkit.onnx.session import open_session
from trtkit.precision.emulation import own_precision
from trtkit.precision.names import PRECISIONS, coarsest
from trtkit.precision.plan import PrecisionPlan
from trtkit.precision.quantization.grids import GRIDS
from trtkit.precision.quantization.trained import ROUNDS
from trtkit.shape_plans import ShapePlan, envelope
from trtkit.tensors import public_name
from trtkit.trimming import Trimming
from trtkit.trt.builder import Builder

_MOST_REASONS = 6


def convert(
    model: ir.Model, shapes: ShapePlan, options: Options, builder: Builder, *, dry_run: bool = False
) -> Program:
    """Consumes `model`. After a dry run, only the report is of use."""
    source_nodes = int(model.metadata_props.get(SOURCE_NODES) or _count(model.graph))
    ranges = {name: envelope(planned) for name, planned in shapes.items()}
    described = {name: " or ".join(map(str, planned)) for name, planned in shapes.items()}
    declared = stated_specs(model)  # which lowering forgets
    try:
        if options.lower:
            trimming = lowering.lower(model, ranges)
        else:
            trimming = Trimming()
            fold_constants(Propagation(model), {name: whole.fixed for name, whole in ranges.items()})
        offload_weights(model)
        bounds = TensorBounds(model, ranges)
    except ShapeError as error:
        raise ShapeError(f"The model cannot run on {described}: {error}. Use shapes that suit it.") from error

    plan = PrecisionPlan(model, options.precision, builder.library, builder)
    while True:
        placement = Placement(model, bounds, options, plan, builder, dry_run=dry_run)
        placed, outside = placement.run()
        # A layer can fail in its surroundings although its kind builds. FP16 is then better than the CPU.
        refused = list(filter(plan.quantizes, placement.refused))
        if not refused:
            break
        for node in refused:
            plan.leave_in_fp16(node, f"in {options.precision}, {outside[node]}")
    inside = [node for node in model.graph if node not in outside]
    fallbacks = _in_source_terms(outside)
    steps = tuple(built or _on_cpu(model, part) for part, built in placed)
    if not inside and not dry_run:
        raise _no_engine(fallbacks)

    library = builder.library
    used = {node: plan.precision_of(node) for node in inside}
    used = {
        node: library.arithmetic(precision) if precision == plan.precision else precision
        for node, precision in used.items()
    }
    trained = [options.precision] * (ROUNDS in plan.in_fp32.values())
    base = "FP16" if options.precision in GRIDS else library.arithmetic(options.precision)
    flops = {node: count_flops(node, bounds.typical) for node in model.graph}
    total = sum(flops.values())
    parts = [part for part, _ in placed]
    segments = tuple(_segment(part, trimming.scalars) for part in parts)
    report = Report(
        engines=0 if dry_run else sum(len(step.plans) for step in steps),
        segments=segments,
        fallbacks=fallbacks,
        flop_share=sum(flops[node] for node in inside) / total if total else len(inside) / len(flops),
        flop_share_is_bound=any(is_sized_at_run_time(node, bounds.typical) for node in outside),
        precision=options.precision,
        arithmetic=coarsest([base, *used.values(), *trained, own_precision(model.graph)]),
        kept_in_fp32=_kept(inside, plan.in_fp32),
        kept_in_fp16=_kept(inside, plan.in_fp16),
        precision_shares=_shares(flops, used),
        shapes=described,
        tensorrt=f"{library.package} {library.version}",
        source_nodes=source_nodes,
        rewritten_nodes=_count(model.graph),
        engine_nodes=_count(inside),
        advice=tuple(advise(parts, segments, fallbacks, flops, shapes, options)),
        dry_run=dry_run,
    )
    outputs = output_specs(model, declared, bounds, trimming)
    cutoffs = find_cutoffs(model.graph)
    return Program(steps, shapes, outputs, library.package, library.version, report, trimming, cutoffs, library.target)


def _kept(nodes: Iterable[ir.Node], reasons: Mapping[str, str]) -> tuple[Fallback, ...]:
    return _in_source_terms({node: reasons[name_of(node)] for node in nodes if node.name in reasons})


def _shares(flops: Mapping[ir.Node, int], used: Mapping[ir.Node, str]) -> dict[str, float]:
    """What runs outside the engines counts as FP32."""
    sums = dict.fromkeys(PRECISIONS, 0)
    counted = any(flops.values())
    for node, count in flops.items():
        sums[used.get(node, "FP32")] += count if counted else 1
    return {precision: count / sum(sums.values()) for precision, count in sums.items() if count}


def _count(nodes: Iterable[ir.Node]) -> int:
    return sum(1 for node in nodes for _ in nested_nodes(node))


def _on_cpu(model: ir.Model, part: Part) -> Step:
    content = pack(extract(model, part))
    try:
        if part.backend == "onnxruntime":
            open_session(content, brief_use=True)
    except RunError as error:
        raise ConversionError(
            f"Part of the model runs on neither TensorRT nor ONNX Runtime. {error} Write that part with other ops."
        ) from error
    return Step(*part.names, {}, content, None)


def _segment(part: Part, hidden: Collection[str]) -> Segment:
    return Segment(
        part.backend,
        nodes=tuple(entry.node for entry in _in_source_terms(dict.fromkeys(part.nodes, ""))),
        inputs=tuple(public_name(name_of(value)) for value in part.inputs),
        outputs=tuple(public_name(name_of(value)) for value in part.outputs if value.name not in hidden),
    )


def _in_source_terms(reasons: Mapping[ir.Node, str]) -> tuple[Fallback, ...]:
    """One entry for each source node. Causes come before their consequences, so the first reason stands."""
    entries: dict[str, Fallback] = {}
    for node, reason in sorted(reasons.items(), key=lambda item: not is_tensorflow(item[0])):
        for name, op, why in Piece.of(node).reasons if is_tensorflow(node) else [(*chief_origin(node), reason)]:
            entries.setdefault(name, Fallback(name, op, why))
    return tuple(entries.values())


def _no_engine(fallbacks: Iterable[Fallback]) -> NoEngineError:
    examples: dict[str, Fallback] = {}
    for fallback in fallbacks:
        examples.setdefault(fallback.reason, fallback)
    lines = [f"  {entry.node!r} ({entry.op}): {entry.reason}" for entry in examples.values()][:_MOST_REASONS]
    advice = "Change these ops, exclude less or lower minimum_segment_size; or run it with TfRunner or OnnxRunner."
    return NoEngineError("\n".join(["No TensorRT engine was built: every node stays outside.", *lines, advice]))
