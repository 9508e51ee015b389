"""One execution context, with its stream, its buffers and its CUDA graph."""

from __future__ import annotations

import logging
import math
import threading
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from trtkit.errors import RunError
from trtkit.tensors import Arrays
from trtkit.trt.cuda import DeviceBuffer, Gpu, PinnedBuffer, call, capture, driver
from trtkit.trt.library import TensorRT
from trtkit.trt.sized_by_data import output_allocator

# Allocating and freeing may wait for the whole device, which would spoil another thread's capture.
setup_lock = threading.RLock()

_ALIGNMENT = 256
_DTYPES = {"FLOAT": np.float32, "HALF": np.float16, "BF16": ml_dtypes.bfloat16, "BOOL": np.bool_}
_DTYPES |= {"INT8": np.int8, "UINT8": np.uint8, "INT32": np.int32, "INT64": np.int64}
_log = logging.getLogger("trtkit")


@dataclass(frozen=True)
class _Tensor:
    name: str
    dtype: np.dtype[Any]
    is_input: bool
    on_host: bool  # a shape, which TensorRT reads or writes on the CPU


class Lane:
    """All inputs lie in one pinned block and all outputs in another, so a call is one copy each way.

    From the second call with the same shapes, both copies and every kernel are a single graph launch.
    """

    def __init__(self, library: TensorRT, gpu: Gpu, runtime: Any, engine: Any, kernels: Any) -> None:
        self._stream: Any = None
        self._library, self._gpu, self._errors = library, gpu, library.errors
        api = library.api
        self._tensors = [
            _Tensor(
                name,
                np.dtype(_DTYPES[engine.get_tensor_dtype(name).name]),
                engine.get_tensor_mode(name) == api.TensorIOMode.INPUT,
                engine.get_tensor_location(name) == api.TensorLocation.HOST,
            )
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
        ]
        inputs = [tensor for tensor in self._tensors if tensor.is_input]
        self._shape_inputs = [tensor.name for tensor in inputs if tensor.on_host]
        self._dynamic = bool(self._shape_inputs) or any(-1 in engine.get_tensor_shape(t.name) for t in inputs)

        config = library.runtime_config(engine, dynamic=self._dynamic)
        if kernels is not None:
            config.set_runtime_cache(kernels)
        self._context = engine.create_execution_context(config)
        if self._context is None:
            raise self._failure("cannot start the engine")
        self._outlive_context = [runtime, kernels, engine, config]
        self._host, self._device, self._workspace = PinnedBuffer(), DeviceBuffer(), DeviceBuffer()
        self._allocators: dict[str, Any] = {}
        self._sized_by_data: list[_Tensor] = []
        self._inputs: Arrays = {}
        self._outputs: Arrays = {}
        self._bound = False
        self._graph: Any = None
        self._capturable = True
        self._stream = call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def start(self, feed: Arrays) -> None:
        with self._gpu:
            if not self._is_bound_for(feed):
                self._bind(feed)
            elif self._graph is None and self._capturable:
                self._capture()  # TensorRT must have run these shapes once
            for name, staging in self._inputs.items():
                staging[...] = feed[name]
            if self._graph is not None:
                call(driver.cuGraphLaunch, self._graph, self._stream)
            elif not self._enqueue():
                self._bound = False
                raise self._failure("failed to run")

    def finish(self) -> Arrays:
        call(driver.cuStreamSynchronize, self._stream)
        outputs = {name: staging.copy() for name, staging in self._outputs.items()}
        for tensor in self._sized_by_data:
            with self._gpu:
                outputs[tensor.name] = self._allocators[tensor.name].fetch(tensor.dtype, self._stream)
        return outputs

    def close(self) -> None:
        if self._stream is None:
            return
        with setup_lock, self._gpu:
            stream, self._stream = self._stream, None
            driver.cuStreamSynchronize(stream)
            self._unbind()
            self._context = None
            while self._outlive_context:
                self._outlive_context.pop()
            for buffer in (self._host, self._device, self._workspace, *(a.buffer for a in self._allocators.values())):
                buffer.free()
            driver.cuStreamDestroy(stream)

    def _is_bound_for(self, feed: Arrays) -> bool:
        if not self._dynamic or not self._bound:
            return self._bound
        return all(feed[name].shape == staging.shape for name, staging in self._inputs.items()) and all(
            np.array_equal(feed[name], self._inputs[name]) for name in self._shape_inputs
        )

    def _unbind(self) -> None:
        self._bound = False
        self._inputs, self._outputs = {}, {}
        if self._graph is not None:  # it holds the context's state for the old shapes
            driver.cuGraphExecDestroy(self._graph)
            self._graph = None

    def _bind(self, feed: Arrays) -> None:
        with setup_lock:
            call(driver.cuStreamSynchronize, self._stream)  # an interrupted call may still use the buffers
            self._unbind()
            shapes = self._resolve_shapes(feed)
            self._sized_by_data = [tensor for tensor in self._tensors if -1 in shapes[tensor.name]]
            for tensor in self._sized_by_data:
                if tensor.name not in self._allocators:
                    self._allocators[tensor.name] = output_allocator(self._library)
                    self._context.set_output_allocator(tensor.name, self._allocators[tensor.name])
            self._lay_out([tensor for tensor in self._tensors if tensor not in self._sized_by_data], shapes)
            for name in self._shape_inputs:
                self._inputs[name][...] = feed[name]
            self._workspace.reserve(self._context.update_device_memory_size_for_shapes())
            self._context.set_device_memory(self._workspace.address, self._workspace.size)
            self._bound = True

    def _resolve_shapes(self, feed: Arrays) -> dict[str, tuple[int, ...]]:
        values = {name: np.array(feed[name], order="C") for name in self._shape_inputs}
        for name, array in values.items():
            self._context.set_tensor_address(name, array.ctypes.data)
        shapes = {tensor.name: feed[tensor.name].shape for tensor in self._tensors if tensor.is_input}
        try:
            accepted = all(self._context.set_input_shape(*item) for item in shapes.items())
            accepted = accepted and not self._context.infer_shapes()
        except RuntimeError:
            accepted = False
        if not accepted:
            raise self._failure(f"rejects inputs of shapes {shapes}")
        return {tensor.name: tuple(self._context.get_tensor_shape(tensor.name)) for tensor in self._tensors}

    def _lay_out(self, tensors: list[_Tensor], shapes: dict[str, tuple[int, ...]]) -> None:
        """Place the inputs, then the outputs, then what stays on the host, alike in both buffers."""
        offsets: dict[_Tensor, int] = {}
        self._input_bytes = self._output_bytes = end = 0
        for tensor in sorted(tensors, key=lambda tensor: (tensor.on_host, not tensor.is_input)):
            size = max(math.prod(shapes[tensor.name]) * tensor.dtype.itemsize, 1)
            size += -size % _ALIGNMENT
            offsets[tensor], end = end, end + size
            self._input_bytes += size * (tensor.is_input and not tensor.on_host)
            self._output_bytes += size * (not tensor.is_input and not tensor.on_host)
        self._host.reserve(end)
        self._device.reserve(end)
        for tensor, offset in offsets.items():
            staging = self._host.view(offset, shapes[tensor.name], tensor.dtype)
            (self._inputs if tensor.is_input else self._outputs)[tensor.name] = staging
            self._context.set_tensor_address(
                tensor.name, (self._host if tensor.on_host else self._device).address + offset
            )

    def _enqueue(self) -> bool:
        host, device, split, stream = (self._host.address, self._device.address, self._input_bytes, self._stream)
        call(driver.cuMemcpyHtoDAsync, device, host, split, stream)
        if not self._context.execute_async_v3(int(stream)):
            return False
        call(driver.cuMemcpyDtoHAsync, host + split, device + split, self._output_bytes, stream)
        return True

    def _capture(self) -> None:
        needs_host = self._sized_by_data or any(t.on_host and not t.is_input for t in self._tensors)
        with setup_lock:
            if not needs_host and self._library.can_capture(self._context, int(self._stream), dynamic=self._dynamic):
                self._graph = capture(self._stream, self._enqueue)
        if self._graph is None:
            self._capturable = False
            self._errors.clear()
            _log.debug("This engine is launched by TensorRT on each call, not replayed as a recorded CUDA graph.")

    def _failure(self, problem: str) -> RunError:
        return RunError(f"TensorRT {problem} on the {self._gpu.name}: {self._errors.take()}")
