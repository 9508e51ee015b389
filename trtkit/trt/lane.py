"""One execution context, with its stream, its buffers and its CUDA graph."""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from trtkit.errors import RunError
from trtkit.tensors import Arrays, TensorSpec
from trtkit.trt.cuda import DeviceBuffer, Gpu, call, capture, driver
from trtkit.trt.library import TensorRT
from trtkit.trt.ordering import order_kernels, order_launches
from trtkit.trt.sized_by_data import output_allocator
from trtkit.trt.staging import Inputs, Outputs

# Allocating and freeing may wait for the whole device, which would spoil another thread's capture.
setup_lock = threading.RLock()

DTYPES = {"FLOAT": np.float32, "HALF": np.float16, "BF16": ml_dtypes.bfloat16, "BOOL": np.bool_}
DTYPES |= {"INT8": np.int8, "UINT8": np.uint8, "INT32": np.int32, "INT64": np.int64}
_log = logging.getLogger("trtkit")


class Lane:
    """With `replay`, from the second call with the same shapes, the kernels and the copy back are one launch."""

    def __init__(
        self,
        library: TensorRT,
        gpu: Gpu,
        runtime: Any,
        engine: Any,
        kernels: Any,
        workspace: int | None,
        *,
        replay: bool,
        ordered: bool,
    ) -> None:
        """`workspace` is the bytes of working memory, or `None` to ask TensorRT for each shape.

        `ordered` is for FP32 convolutions on Hopper. It forbids kernels to overlap, and to be specialised for
        the shapes of a range: of many depthwise ones that TensorRT-RTX compiles at once, some come out wrong.
        """
        self._fixed_workspace = workspace
        self._library, self._gpu, self.replay = library, gpu, replay
        api, names = library.api, list(map(engine.get_tensor_name, range(engine.num_io_tensors)))
        self._dtypes = {name: np.dtype(DTYPES[engine.get_tensor_dtype(name).name]) for name in names}
        self._input_names = [name for name in names if engine.get_tensor_mode(name) == api.TensorIOMode.INPUT]
        # Shape tensors, which TensorRT reads and writes on the CPU.
        self._host_names = {name for name in names if engine.get_tensor_location(name) == api.TensorLocation.HOST}
        self.dynamic = any(n in self._host_names or -1 in engine.get_tensor_shape(n) for n in self._input_names)

        config = library.runtime_config(
            engine, dynamic=self.dynamic, replay=replay and not ordered, specialise=not ordered
        )
        if kernels is not None:
            config.set_runtime_cache(kernels)
        self._context = engine.create_execution_context(config)
        if self._context is None:
            raise self._failure("cannot start the engine")
        self._outlive_context = [runtime, kernels, engine, config]
        self._inputs, self._outputs, self._workspace = Inputs(), Outputs(), DeviceBuffer()
        self._host_inputs: Arrays = {}
        self._host_outputs: Arrays = {}
        self._allocators: dict[str, Any] = {}
        self._sized_by_data: list[str] = []
        self._bound = False
        self._graph: Any = None
        self._capturable = replay
        self._ordered, self._must_order = ordered, ordered
        self._stream = call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def start(self, feed: Arrays) -> None:
        with self._gpu:
            if not self._bound or (self.dynamic and not self._has_shapes_of(feed)):
                self._bind(feed)
            elif self._graph is None and self._capturable:
                self._capture()  # TensorRT must have run these shapes once
            # Outside the graph, so that the bus is at work while the launch is prepared.
            self._inputs.upload(feed, self._stream)
            if self._must_order and self._graph is None:
                self._order()
            if self._graph is not None:
                call(driver.cuGraphLaunch, self._graph, self._stream)
            elif not self._enqueue():
                self._bound = False
                raise self._failure("failed to run")

    def finish(self) -> Arrays:
        call(driver.cuStreamSynchronize, self._stream)
        outputs = {name: array.copy() for name, array in (self._outputs.arrays | self._host_outputs).items()}
        for name in self._sized_by_data:
            with self._gpu:
                outputs[name] = self._allocators[name].fetch(self._dtypes[name], self._stream)
        return outputs

    @property
    def staged_feed(self) -> Arrays:
        """The last call's feed, until the next call."""
        return self._inputs.arrays | self._host_inputs

    def close(self) -> None:
        with setup_lock, self._gpu:
            driver.cuStreamSynchronize(self._stream)
            self._unbind()
            self._context = None
            while self._outlive_context:
                self._outlive_context.pop()
            for memory in (self._inputs, self._outputs, self._workspace):
                memory.free()
            for allocator in self._allocators.values():
                allocator.buffer.free()
            driver.cuStreamDestroy(self._stream)

    def _has_shapes_of(self, feed: Arrays) -> bool:
        return all(feed[name].shape == array.shape for name, array in self._inputs.arrays.items()) and all(
            np.array_equal(feed[name], array) for name, array in self._host_inputs.items()
        )

    def _unbind(self) -> None:
        self._bound = False
        if self._graph is not None:  # it holds the context's state for the old shapes
            driver.cuGraphExecDestroy(self._graph)
            self._graph = None

    def _bind(self, feed: Arrays) -> None:
        with setup_lock:
            call(driver.cuStreamSynchronize, self._stream)  # an interrupted call may still use the buffers
            self._unbind()
            shapes = self._resolve_shapes(feed)
            self._sized_by_data = [name for name, shape in shapes.items() if -1 in shape]
            for name in self._sized_by_data:
                if name not in self._allocators:
                    self._allocators[name] = output_allocator(self._library)
                    self._context.set_output_allocator(name, self._allocators[name])

            known = {name: shape for name, shape in shapes.items() if -1 not in shape and name not in self._host_inputs}
            self._host_outputs = {n: np.empty(known[n], self._dtypes[n]) for n in self._host_names & known.keys()}
            specs = {n: TensorSpec(self._dtypes[n], shape) for n, shape in known.items() if n not in self._host_names}
            self._point_at({name: array.ctypes.data for name, array in self._host_outputs.items()})
            self._point_at(self._inputs.lay_out({n: spec for n, spec in specs.items() if n in self._input_names}))
            self._point_at(self._outputs.lay_out({n: spec for n, spec in specs.items() if n not in self._input_names}))
            fixed = self._fixed_workspace
            if self._workspace.reserve(
                self._context.update_device_memory_size_for_shapes() if fixed is None else fixed
            ):
                self._context.set_device_memory(self._workspace.address, self._workspace.size)
            self._bound = True

    def _resolve_shapes(self, feed: Arrays) -> dict[str, tuple[int, ...]]:
        self._host_inputs = {n: np.array(feed[n], order="C") for n in self._input_names if n in self._host_names}
        self._point_at({name: array.ctypes.data for name, array in self._host_inputs.items()})
        shapes = {name: feed[name].shape for name in self._input_names}
        try:
            accepted = all(self._context.set_input_shape(*item) for item in shapes.items())
            accepted = accepted and not self._context.infer_shapes()
        except RuntimeError:
            accepted = False
        if not accepted:
            raise self._failure(f"rejects inputs of shapes {shapes}")
        return {name: tuple(self._context.get_tensor_shape(name)) for name in self._dtypes}

    def _point_at(self, addresses: Mapping[str, int]) -> None:
        for name, address in addresses.items():
            if self._context.get_tensor_address(name) != address:
                self._context.set_tensor_address(name, address)

    def _enqueue(self) -> bool:
        if not self._context.execute_async_v3(int(self._stream)):
            return False
        self._outputs.download(self._stream)
        return True

    def _order(self) -> None:
        """A recording costs far less than a profiler, but must follow a run, whose results do not count."""
        if self._capturable and not self.dynamic and self._enqueue():
            self._capture()
        if self._graph is None:
            self._outlive_context.append(order_launches(self._library.api, self._context))
            self._capturable = self._must_order = False

    def _capture(self) -> None:
        needs_host = self._sized_by_data or self._host_outputs
        with setup_lock:
            if not needs_host and self._library.can_capture(self._context, int(self._stream), dynamic=self.dynamic):
                self._graph = capture(self._stream, self._enqueue, order_kernels if self._ordered else None)
        if self._graph is None:
            self._capturable = False
            self._library.errors.clear()
            _log.debug("This engine is launched by TensorRT on each call, not replayed as a recorded CUDA graph.")

    def _failure(self, problem: str) -> RunError:
        return RunError(f"TensorRT {problem} on the {self._gpu.name}: {self._library.errors.take()}")
