"""A plan, loaded onto a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtkit.errors import RunError
from trtkit.mapped import Blob
from trtkit.tensors import as_dtype
from trtkit.trt.cuda import Gpu, call, driver, keep_after_fork, setup_lock
from trtkit.trt.kernels import Kernels
from trtkit.trt.library import TensorRT

_DTYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "BOOL": "bool"}
_DTYPES |= {name: name.lower() for name in ("INT8", "UINT8", "INT32", "INT64")}


class Refused(RunError):
    """TensorRT cannot use a plan here."""


class LoadedPlan:
    """TensorRT's engine, with its inputs and outputs. Close it after the contexts that it made."""

    def __init__(self, library: TensorRT, gpu: Gpu, plan: Blob, *, cache_kernels: bool = True) -> None:
        self.library, self.gpu = library, gpu
        self.engine: Any = None
        self._runtime: Any = None
        self.kernels: Kernels | None = None
        keep_after_fork(self)
        with gpu, setup_lock:
            try:
                self._load(plan)
                self._read_ports()
                if cache_kernels and library.compiles_at_run_time:
                    self.kernels = Kernels.open(self.engine, plan, gpu)
                    library.errors.clear()  # of stored kernels that it refused
            except BaseException:
                self.close()
                raise

    def new_config(self, *, specialised: bool) -> Any:
        """For contexts, which it must outlive. The caller supplies their working memory, to suit the shapes in use."""
        config = self.library.runtime_config(self.engine, specialised=specialised)
        if self.kernels is not None:
            config.set_runtime_cache(self.kernels.cache)
        return config

    def new_context(self, config: Any) -> Any:
        with self.gpu, setup_lock:
            if (context := self.engine.create_execution_context(config)) is None:
                raise self.failure("cannot start the engine", "If the GPU is out of memory, free some.")
        return context

    def failure(self, problem: str, advice: str = "") -> RunError:
        return RunError(f"TensorRT {problem} on the {self.gpu.name}: {self.library.errors.take()} {advice}".strip())

    def save_first_kernels(self) -> None:
        """For other workers, and in case this one is killed."""
        with self.gpu, setup_lock:
            if self.kernels is not None and not self.kernels.on_disk:
                self.kernels.save()

    def close(self) -> None:
        with self.gpu, setup_lock:
            try:
                if self.kernels is not None:
                    self.kernels.close()
            finally:
                self.kernels = None
                self.engine = None
                self._runtime = None

    def _load(self, plan: Blob) -> None:
        library = self.library
        library.errors.clear()
        try:
            self._runtime = library.api.Runtime(library.logger)
        except TypeError as error:  # how its bindings report a null pointer
            version = call(driver.cuDriverGetVersion)
            raise RunError(
                f"{library.package} {library.version} cannot start on the {self.gpu.name}, whose driver serves "
                f"CUDA {version // 1000}.{version % 1000 // 10}. Update the driver, or free some GPU memory."
            ) from error
        self._runtime.error_recorder = library.errors
        self.engine = self._runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            reason, free = library.errors.take(), self.gpu.free_memory
            advice = "It may be damaged, need LoadPlugins, or not suit this card or TensorRT. Convert the model here."
            if free < 2 * len(plan) + (64 << 20):
                advice = f"The GPU is out of memory, with {free >> 20} MB left. Free some."
            elif "does not support this compute capability" in reason:
                advice = "Use one of those cards, or a version of TensorRT that supports this one."
            raise Refused(
                f"{library.package} {library.version} cannot load the engine on the {self.gpu.name}: {reason} {advice}"
            )

    def _read_ports(self) -> None:
        api, names = self.library.api, list(map(self.engine.get_tensor_name, range(self.engine.num_io_tensors)))
        self.dtypes: dict[str, np.dtype[Any]] = {}
        for name in names:
            dtype, layout = self.engine.get_tensor_dtype(name).name, self.engine.get_tensor_format(name).name
            if dtype not in _DTYPES or layout != "LINEAR":
                raise Refused(f"{name!r} is {dtype} in the layout {layout}. Build it with plain inputs and outputs.")
            self.dtypes[name] = as_dtype(_DTYPES[dtype])
        self.inputs = [name for name in names if self.engine.get_tensor_mode(name) == api.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]
        # Shape tensors, which TensorRT reads and writes on the CPU.
        self.on_host = {name for name in names if self.engine.get_tensor_location(name) == api.TensorLocation.HOST}
        self.dynamic = any(name in self.on_host or -1 in self.engine.get_tensor_shape(name) for name in self.inputs)
