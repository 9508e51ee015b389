"""One face for the `tensorrt` and `tensorrt_rtx` packages. Nothing else knows how they differ."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import re
from typing import Any

from trtkit.errors import MissingPackageError, OptionError
from trtkit.optional import install_line, require
from trtkit.trt.error_log import make_error_log

_RTX = "tensorrt_rtx"
# By package, in order of preference: its extra, and its oldest supported version.
_PACKAGES = {_RTX: ("rtx", (1, 6)), "tensorrt": ("tensorrt", (10, 13))}
HOPPER = 9  # its major compute capability
_CHOICE = "TRTKIT_TENSORRT"


class TensorRT:
    def __init__(self, package: str, api: Any) -> None:
        self.package, self.api = package, api
        # Native, because background threads log, and would wait for Python's lock while a destructor
        # that holds it waits for them. Errors go to `errors` instead.
        self.logger = api.Logger(api.Logger.INTERNAL_ERROR)
        self.errors = make_error_log(api)
        for shared in (self.logger, self.errors):
            # TensorRT's destructors use both, even while the interpreter shuts down.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(shared))

    @property
    def version(self) -> str:
        return self.api.__version__

    @property
    def extra(self) -> str:
        return _PACKAGES[self.package][0]

    def arithmetic(self, precision: str) -> str:
        """Asked for FP32, TensorRT-RTX multiplies in TF32 all the same."""
        return "TF32" if precision == "FP32" and self.package == _RTX else precision

    @property
    def compiles_at_run_time(self) -> bool:
        """TensorRT-RTX builds without a GPU, and compiles its kernels when a context is made."""
        return self.package == _RTX

    @property
    def target(self) -> str | None:
        """The GPU that engines built now would be tied to. Raises if they need one and there is none."""
        if self.compiles_at_run_time:
            return None
        from trtkit.trt.cuda import first_gpu

        return first_gpu().name

    def races(self, generation: int) -> bool:
        """On a GPU of this major compute capability. `ordering.py` has the cause and the cure."""
        return self.package == _RTX and generation >= HOPPER  # kernels cannot overlap on earlier ones

    def misspecialises_fp32_convolutions(self, generation: int) -> bool:
        """Of many depthwise kernels that it compiles at once for the shapes of a range, some come out wrong."""
        return self.package == _RTX and generation == HOPPER

    def runtime_config(self, engine: Any, *, specialised: bool) -> Any:
        """Kernels are compiled before a shape's first run or never, so a recorded CUDA graph has the final ones."""
        config = engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(self.api.ExecutionContextAllocationStrategy.USER_MANAGED)
        if self.package == _RTX:
            kernels = self.api.DynamicShapesKernelSpecializationStrategy
            config.dynamic_shapes_kernel_specialization_strategy = kernels.EAGER if specialised else kernels.NONE
        return config

    def can_capture(self, context: Any, stream: int) -> bool:
        """Whether to try recording a CUDA graph."""
        return self.package != _RTX or context.is_stream_capturable(stream)


def find_tensorrt(package: str | None = None) -> TensorRT:
    """The named package if it is installed, else the one that `TRTKIT_TENSORRT` names, else the first installed."""
    if package not in _PACKAGES or not _is_installed(package):
        package = os.environ.get(_CHOICE) or next(filter(_is_installed, _PACKAGES), None)
    if package is None:
        raise MissingPackageError(
            f"TensorRT is not installed, so no engine can be built. Run: {install_line('rtx')} for "
            f"TensorRT-RTX, which also builds without a GPU, or {install_line('tensorrt')}"
        )
    if package not in _PACKAGES:
        raise OptionError(f"{package!r} is no TensorRT package. Set {_CHOICE} to {' or '.join(_PACKAGES)}.")
    extra, oldest = _PACKAGES[package]
    api = require(package, extra)
    if tuple(map(int, re.findall(r"\d+", api.__version__)[:2])) < oldest:
        raise MissingPackageError(
            f"{package} {api.__version__} is older than {oldest[0]}.{oldest[1]}. Run: {install_line(extra)}"
        )
    return _loaded(package, api)


_loaded = functools.cache(TensorRT)


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except (ImportError, ValueError):
        return False
