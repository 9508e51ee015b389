"""Read a plan's inputs and outputs."""

from __future__ import annotations

import contextlib

from trtkit.tensors import ShapeRange, TensorSpec
from trtkit.trt.cuda import first_gpu
from trtkit.trt.library import TensorRT
from trtkit.trt.loaded import LoadedPlan, Refused

Specs = dict[str, TensorSpec]


def describe_plan(library: TensorRT, plan: bytes) -> tuple[Specs, Specs, dict[str, ShapeRange]]:
    """The inputs, the outputs and the first profile's shapes. A `ValueError` says why the plan cannot run."""
    try:
        loaded = LoadedPlan(library, first_gpu(), plan, cache_kernels=False)
    except Refused as error:
        raise ValueError(str(error)) from error
    with contextlib.closing(loaded):
        shapes = {name: tuple(loaded.engine.get_tensor_shape(name)) for name in loaded.dtypes}
        specs = {
            name: TensorSpec(loaded.dtypes[name], tuple(None if size < 0 else size for size in shape))
            for name, shape in shapes.items()
        }
        ranges = {}
        for name in loaded.inputs:
            corners = loaded.engine.get_tensor_profile_shape(name, 0) if -1 in shapes[name] else [shapes[name]] * 3
            ranges[name] = ShapeRange(*map(tuple, corners))
    return {name: specs[name] for name in loaded.inputs}, {name: specs[name] for name in loaded.outputs}, ranges
