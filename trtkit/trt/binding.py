"""An execution context, pointed at buffers that suit the shapes of a call."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from trtkit.errors import RunError
from trtkit.tensors import Arrays, Shape, Tensors
from trtkit.trt.buffers import DeviceBuffer
from trtkit.trt.cuda import keep_after_fork, setup_lock
from trtkit.trt.loaded import LoadedPlan
from trtkit.trt.sized_by_data import output_allocator
from trtkit.trt.staging import Inputs, Outputs, Slot, lay_out
from trtkit.trt.workbench import Workbench

_MOST_LAYOUTS = 1024
_log = logging.getLogger("trtkit")


class _Layout(NamedTuple):
    inputs: list[Slot]
    outputs: list[Slot]
    on_host: dict[str, Shape]
    sized_by_data: list[str]


class Binding:
    """`workspace` is the bytes of working memory, or `None` to ask TensorRT for each shape."""

    def __init__(self, plan: LoadedPlan, bench: Workbench, workspace: int | None, *, specialised: bool) -> None:
        self._plan, self._bench, self._fixed_workspace = plan, bench, workspace
        self.inputs, self.outputs, self._workspace = Inputs(bench), Outputs(bench), DeviceBuffer()
        self.host_inputs: Arrays = {}
        self.host_outputs: Arrays = {}
        self.sized_by_data: dict[str, Any] = {}  # each one's allocator
        self._allocators: dict[str, Any] = {}
        self._addresses: dict[str, int] = {}
        self._given_workspace = 0, 0
        self._layouts: dict[Hashable, _Layout] = {}
        self.profiler: Any = None
        self.changes = 0  # of shapes, since a new context was last asked for
        self._next_context: Any = None
        self._retired: list[tuple[Any, Any]] = []  # contexts, with their profilers
        keep_after_fork(self)
        config = plan.new_config(specialised=specialised)
        self.context, self._config = plan.new_context(config), config

    @property
    def size(self) -> int:
        """The bytes that it holds on the GPU."""
        return self.inputs.size + self.outputs.size + self._workspace.size

    def bind(self, key: Hashable, feed: Tensors) -> None:
        """Nothing may be running. Calls of one `key` have the same shapes."""
        plan = self._plan
        if self._next_context is not None:
            self._switch_context()
        self.changes += 1
        self.host_inputs = {name: np.array(feed[name], order="C") for name in plan.inputs if name in plan.on_host}
        self._point_at({name: array.ctypes.data for name, array in self.host_inputs.items()})
        shapes = {name: feed[name].shape for name in plan.inputs}
        layout = None if plan.on_host else self._layouts.get(key)
        self._set_shapes(shapes, check=layout is None)
        if layout is None:
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[key] = self._lay_out(shapes | self._output_shapes())
        self.sized_by_data = {name: self._allocator(name) for name in layout.sized_by_data}
        self.host_outputs = {name: np.empty(shape, plan.dtypes[name]) for name, shape in layout.on_host.items()}
        self._point_at({name: array.ctypes.data for name, array in self.host_outputs.items()})
        self._point_at(self.inputs.arrange(layout.inputs) | self.outputs.arrange(layout.outputs))
        fixed = self._fixed_workspace
        self._workspace.reserve(self.context.update_device_memory_size_for_shapes() if fixed is None else fixed)
        if (workspace := (self._workspace.address, self._workspace.size)) != self._given_workspace:
            self.context.set_device_memory(*workspace)
            self._given_workspace = workspace

    def renew(self) -> None:
        """Have a new context made, which a later `bind` switches to. Any thread may ask."""
        self.changes = 0
        self._bench.background.submit(self._make_next_context)

    def close(self) -> None:
        with setup_lock:
            self._drop_retired()
            self.context = self._next_context = None
            self._config = self.profiler = None
        for memory in (self.inputs, self.outputs, self._workspace):
            memory.free()
        for allocator in self._allocators.values():
            allocator.buffer.free()

    def _make_next_context(self) -> None:
        with setup_lock:
            try:
                if self.context is not None and self._next_context is None:
                    self._next_context = self._plan.new_context(self._config)
            except RunError as error:
                _log.warning("The host's memory grows until an engine's context can be replaced. %s", error)

    def _switch_context(self) -> None:
        self._addresses, self._given_workspace = {}, (0, 0)
        self._retired.append((self.context, self.profiler))
        self.context, self._next_context, self.profiler = self._next_context, None, None
        self._bench.background.submit(self._drop_retired)

    def _drop_retired(self) -> None:
        with self._plan.gpu, setup_lock:
            while self._retired:
                context, _profiler = self._retired.pop()
                del context  # first, as it points to the profiler

    def _set_shapes(self, shapes: Mapping[str, Shape], *, check: bool) -> None:
        try:
            accepted = all(self.context.set_input_shape(*item) for item in shapes.items())
            accepted = accepted and not (check and self.context.infer_shapes())
        except RuntimeError:
            accepted = False
        if not accepted:
            raise self._plan.failure(f"rejects inputs of shapes {shapes}")

    def _output_shapes(self) -> dict[str, Shape]:
        return {name: tuple(self.context.get_tensor_shape(name)) for name in self._plan.outputs}

    def _lay_out(self, shapes: Mapping[str, Shape]) -> _Layout:
        plan = self._plan
        known = [name for name in plan.outputs if -1 not in shapes[name]]
        inputs, outputs = (
            lay_out({name: shapes[name] for name in names if name not in plan.on_host}, plan.dtypes)
            for names in (plan.inputs, known)
        )
        on_host = {name: shapes[name] for name in known if name in plan.on_host}
        return _Layout(inputs, outputs, on_host, [name for name in plan.outputs if name not in known])

    def _allocator(self, name: str) -> Any:
        if name not in self._allocators:
            self._allocators[name] = output_allocator(self._plan.library, self._plan.gpu, self._plan.dtypes[name])
        self.context.set_output_allocator(name, self._allocators[name])
        return self._allocators[name]

    def _point_at(self, addresses: Mapping[str, int]) -> None:
        for name, address in addresses.items():
            if self._addresses.get(name) != address:
                self._addresses.pop(name, None)  # in case of an interrupt
                self.context.set_tensor_address(name, address)
                self._addresses[name] = address
