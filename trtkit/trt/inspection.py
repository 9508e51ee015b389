"""Read a plan's inputs and outputs."""

from __future__ import annotations

import numpy as np

from trtkit.tensors import ShapeRange, TensorSpec
from trtkit.trt.cuda import first_gpu
from trtkit.trt.lane import DTYPES, setup_lock
from trtkit.trt.library import TensorRT

Specs = dict[str, TensorSpec]


def describe_plan(library: TensorRT, plan: bytes) -> tuple[Specs, Specs, dict[str, ShapeRange]]:
    """The inputs, the outputs and the first profile's shapes. A `ValueError` says why the plan cannot run."""
    api = library.api
    inputs: Specs = {}
    outputs: Specs = {}
    ranges = {}
    with first_gpu(), setup_lock:
        runtime = api.Runtime(library.logger)
        runtime.error_recorder = library.errors
        if (engine := runtime.deserialize_cuda_engine(plan)) is None:
            raise ValueError(
                f"{library.package} {library.version} refuses it: {library.errors.take()} It may be damaged, or need "
                "LoadPlugins or the TensorRT and the GPU that built it; otherwise convert its source model."
            )
        try:
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
                dtype, layout = engine.get_tensor_dtype(name).name, engine.get_tensor_format(name).name
                if dtype not in DTYPES or layout != "LINEAR":
                    raise ValueError(
                        f"{name!r} is {dtype} in the layout {layout}. Build it with plain inputs and outputs."
                    )
                shape = tuple(engine.get_tensor_shape(name))
                is_input = engine.get_tensor_mode(name) == api.TensorIOMode.INPUT
                sizes = tuple(None if size < 0 else size for size in shape)
                (inputs if is_input else outputs)[name] = TensorSpec(np.dtype(DTYPES[dtype]), sizes)
                if is_input:
                    corners = engine.get_tensor_profile_shape(name, 0) if -1 in shape else [shape] * 3
                    ranges[name] = ShapeRange(*map(tuple, corners))
        finally:
            del engine  # before its runtime
    return inputs, outputs, ranges
