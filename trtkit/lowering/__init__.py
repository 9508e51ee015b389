"""Rewrites that let TensorRT take more of a graph, or run it better. Each keeps the graph's meaning."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import onnx_ir as ir

from trtkit.folding.fold import fold_constants
from trtkit.folding.propagate import Inlining, Propagation
from trtkit.lowering.batched_nms import batch_selections
from trtkit.lowering.compress import gather_compressed
from trtkit.lowering.conv_affine import fold_affine_into_conv
from trtkit.lowering.crop_and_resize import sample_crops
from trtkit.lowering.global_mean import window_global_mean
from trtkit.lowering.large_top_k import top_k_in_rounds
from trtkit.lowering.log_softmax import spell_out_log_softmax
from trtkit.lowering.nearest_resize import restate_nearest_resize
from trtkit.lowering.pooled_crops import pool_crops_in_place
from trtkit.lowering.roi_align import sample_roi_align
from trtkit.lowering.scalar_where import weigh_scalar_where
from trtkit.lowering.slice_axes import state_slice_axes
from trtkit.lowering.stem import stack_stem_pixels
from trtkit.lowering.uint8_layout import cast_uint8_first
from trtkit.lowering.vector_rank import raise_vector_rank
from trtkit.onnx.editing import discard, remove_unused, replace_value
from trtkit.onnx.exclusion import exclusion_reason, is_excluded
from trtkit.onnx.opaque import is_tensorflow
from trtkit.onnx.ops import OLDEST_OPSET, Annotate, OpsBefore
from trtkit.padding.walk import PaddingWalk, Rewrite
from trtkit.tensors import ShapeRange
from trtkit.trimming import Trimming

# Each is offered every node in turn, and leaves alone those that it does not match.
LOWERINGS: list[Callable[[ir.Node], None]] = [
    cast_uint8_first,
    restate_nearest_resize,
    state_slice_axes,
    spell_out_log_softmax,
    raise_vector_rank,
    fold_affine_into_conv,
    stack_stem_pixels,
]


def lower(model: ir.Model, inputs: Mapping[str, ShapeRange]) -> Trimming:
    """Also folds constants, and annotates the values for these shapes."""
    shapes, trimming = {name: planned.fixed for name, planned in inputs.items()}, Trimming()
    if model.opset_imports.get("", 0) < OLDEST_OPSET:
        fold_constants(Inlining(model), shapes)
    else:
        _replace_all(model, sample_crops, None)  # while its loop is still as it was exported
        may_be_empty = any(0 in planned.min for planned in inputs.values()) or any(map(is_tensorflow, model.graph))
        walk = PaddingWalk(model, [sample_roi_align, gather_compressed], may_be_empty=may_be_empty)
        fold_constants(walk, shapes)
        for rewrite in (top_k_in_rounds, weigh_scalar_where, window_global_mean, pool_crops_in_place):
            _replace_all(model, rewrite, Propagation(model).annotate)
        batch_selections(model)
        trimming = walk.trimming
    for lowering in LOWERINGS:
        for node in list(model.graph):
            if node.graph is not None and not is_excluded(node):
                lowering(node)
        remove_unused(model)
    return trimming


def _replace_all(model: ir.Model, rewrite: Rewrite, annotate: Annotate | None) -> None:
    """With no annotation to keep up, also inside loops and branches."""
    for node in list(model.graph if annotate else model.graph.all_nodes()):
        if exclusion_reason(node) is None and (results := rewrite(OpsBefore(model, node, annotate), node)) is not None:
            for old, new in zip(node.outputs, results, strict=True):
                new.type = old.type
                replace_value(old, new)
            discard(node)
