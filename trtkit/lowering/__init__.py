"""Rewrites that let TensorRT take more of a graph, or run it better. Each keeps the graph's meaning."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from trtkit.lowering.argmax_rank import raise_argmax_rank
from trtkit.lowering.conv_affine import fold_affine_into_conv
from trtkit.lowering.nearest_resize import restate_nearest_resize
from trtkit.lowering.slice_axes import state_slice_axes
from trtkit.lowering.stem import stack_stem_pixels
from trtkit.lowering.uint8_layout import cast_uint8_first
from trtkit.onnx.editing import remove_unused
from trtkit.onnx.exclusion import is_excluded

# Each is offered every node in turn, and leaves alone those that it does not match.
LOWERINGS: list[Callable[[ir.Node], None]] = [
    cast_uint8_first,
    restate_nearest_resize,
    state_slice_axes,
    raise_argmax_rank,
    fold_affine_into_conv,
    stack_stem_pixels,
]


def lower(model: ir.Model) -> None:
    for lowering in LOWERINGS:
        for node in list(model.graph):
            if node.graph is not None and not is_excluded(node):
                lowering(node)
        remove_unused(model)
