"""The pipeline from an ONNX model and a shape plan to a `Program`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import onnx_ir as ir

from trtkit import lowering
from trtkit.errors import ConversionError, NoEngineError, RunError, ShapeError
from trtkit.graph.bounds import TensorBounds
from trtkit.graph.flops import count_flops, is_sized_at_run_time
from trtkit.graph.options import Options, ShapePlan, envelope
from trtkit.graph.partition import Part, extract
from trtkit.graph.placement import Placement
from trtkit.graph.program import Program, Step
from trtkit.graph.report import Fallback, Report, Segment
from trtkit.nms.cutoffs import find_cutoffs
from trtkit.onnx.editing import name_of
from trtkit.onnx.fold import fold_constants
from trtkit.onnx.io import declared_spec
from trtkit.onnx.origins import chief_origin
from trtkit.onnx.packing import pack
from trtkit.onnx.propagate import Propagation
from trtkit.onnx.session import open_session
from trtkit.precision.emulation import uses_fp16
from trtkit.precision.policy import keep_in_fp32
from trtkit.tensors import TensorSpec, public_name
from trtkit.trimming import Trimming
from trtkit.trt.builder import Builder

_MOST_REASONS = 6


def convert(
    model: ir.Model, shapes: ShapePlan, options: Options, builder: Builder, *, dry_run: bool = False
) -> Program:
    """Consumes `model`."""
    ranges = {name: envelope(planned) for name, planned in shapes.items()}
    described = {name: " or ".join(map(str, planned)) for name, planned in shapes.items()}
    try:
        if options.lower:
            trimming = lowering.lower(model, ranges)
        else:
            trimming = Trimming()
            fold_constants(Propagation(model), {name: whole.fixed for name, whole in ranges.items()})
        bounds = TensorBounds(model, ranges)
    except ShapeError as error:
        raise ShapeError(f"The model cannot run on {described}: {error}. Use shapes that suit it.") from error

    kept = keep_in_fp32(model.graph) if options.precision == "FP16" else {}
    placed, outside = Placement(model, bounds, options, kept, builder).run()
    inside = [node for node in model.graph if node not in outside]
    fallbacks = _in_source_terms(outside)
    steps = tuple(built or _on_cpu(model, part) for part, built in placed)
    if not inside:
        raise _no_engine(fallbacks)

    library = builder.library
    arithmetic = library.arithmetic(options.precision)
    flops = {node: count_flops(node, bounds.typical) for node in model.graph}
    total = sum(flops.values())
    report = Report(
        engines=sum(len(step.plans) for step in steps),
        segments=tuple(_segment(part, trimming.scalars) for part, _ in placed),
        fallbacks=fallbacks,
        flop_share=sum(flops[node] for node in inside) / total if total else len(inside) / len(flops),
        flop_share_is_bound=any(is_sized_at_run_time(node, bounds.typical) for node in outside),
        precision=options.precision,
        arithmetic="FP16" if uses_fp16(model.graph) else arithmetic,
        kept_in_fp32=_in_source_terms({node: kept[name_of(node)] for node in inside if node.name in kept}),
        shapes=described,
        tensorrt=f"{library.package} {library.version}",
    )
    outputs = {name_of(v): _spec(v, trimming) for v in model.graph.outputs if v.name not in trimming.scalars}
    cutoffs = find_cutoffs(model.graph)
    return Program(steps, shapes, outputs, library.package, library.version, report, trimming, cutoffs, library.target)


def _spec(value: ir.Value, trimming: Trimming) -> TensorSpec:
    spec, trimmed = declared_spec(ir.serde.serialize_value(value)), trimming.lengths.get(name_of(value), {})
    shape = spec.shape and tuple(None if axis in trimmed else size for axis, size in enumerate(spec.shape))
    return TensorSpec(spec.dtype, shape)


def _on_cpu(model: ir.Model, part: Part) -> Step:
    content = pack(extract(model, part))
    try:
        open_session(content, brief_use=True)
    except RunError as error:
        raise ConversionError(
            f"Part of the model runs on neither TensorRT nor ONNX Runtime. {error} Write that part with other ops."
        ) from error
    return Step(*part.names, {}, content, None)


def _segment(part: Part, hidden: Collection[str]) -> Segment:
    return Segment(
        "tensorrt" if part.in_engine else "onnxruntime",
        nodes=tuple(dict.fromkeys(chief_origin(node).name for node in part.nodes)),
        inputs=tuple(public_name(name_of(value)) for value in part.inputs),
        outputs=tuple(public_name(name_of(value)) for value in part.outputs if value.name not in hidden),
    )


def _in_source_terms(reasons: Mapping[ir.Node, str]) -> tuple[Fallback, ...]:
    """One entry for each source node. Causes come before their consequences, so the first reason stands."""
    entries: dict[str, Fallback] = {}
    for node, reason in reasons.items():
        name, op = chief_origin(node)
        entries.setdefault(name, Fallback(name, op, reason))
    return tuple(entries.values())


def _no_engine(fallbacks: Iterable[Fallback]) -> NoEngineError:
    examples: dict[str, Fallback] = {}
    for fallback in fallbacks:
        examples.setdefault(fallback.reason, fallback)
    lines = [f"  {entry.node!r} ({entry.op}): {entry.reason}" for entry in examples.values()][:_MOST_REASONS]
    advice = "Change these ops, exclude less or lower minimum_segment_size; or run the model with OnnxRunner."
    return NoEngineError("\n".join(["No TensorRT engine was built: every node stays outside.", *lines, advice]))
