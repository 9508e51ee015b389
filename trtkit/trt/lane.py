"""Room for one call at a time: an execution context, with its stream and its CUDA graphs."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

from trtkit.errors import RunError
from trtkit.tensors import Tensors
from trtkit.trt.binding import Binding
from trtkit.trt.crew import lock_for_chores
from trtkit.trt.cuda import call, capture, driver, new_stream
from trtkit.trt.loaded import LoadedPlan
from trtkit.trt.ordering import order_kernels
from trtkit.trt.right_of_way import alone, launching
from trtkit.trt.terms import CLOSED, Part, Terms
from trtkit.trt.timing import layer_timer
from trtkit.trt.workbench import Workbench

T = TypeVar("T")

_CAPTURE_ATTEMPTS = 3  # one fails whenever another thread waits for the whole GPU meanwhile
_log = logging.getLogger("trtkit")


class Role(NamedTuple):
    workspace: int | None  # bytes of working memory, or `None` to ask TensorRT for each shape
    replays: bool  # it serves one set of shapes, from the second call on as a recorded CUDA graph
    specialised: bool  # its kernels are compiled for each set of shapes
    ordered: bool  # its kernels may not overlap; see ordering.py


class Lane:
    def __init__(self, plan: LoadedPlan, bench: Workbench, role: Role) -> None:
        self._plan, self._bench, self._gpu, self._role = plan, bench, bench.gpu, role
        self._lock = lock_for_chores()  # against `close`
        self._closed = self._has_run = False
        self._key: Hashable = None
        self._graphs: dict[bool, Any] = {}  # by whether they end with the copy to the host
        self._captures_left = _CAPTURE_ATTEMPTS * role.replays
        self._held: tuple[Tensors, Tensors] | None = None  # the feed and the results that the GPU is working on
        with self._gpu:
            self._binding = Binding(plan, bench, role.workspace, specialised=role.specialised)
            self._stream = new_stream()
            self._event = call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    @property
    def size(self) -> int:
        return self._binding.size

    @property
    def changes(self) -> int:
        """Of shapes, since the last `renew`."""
        return self._binding.changes

    def renew(self) -> None:
        self._binding.renew()

    def start(self, key: Hashable, feed: Tensors, terms: Terms) -> None:
        """`key` stands for the feed's shapes, and is never `None`."""
        with self._gpu, self._lock:
            if self._closed:
                raise RunError(CLOSED)
            try:
                if self._held is not None:  # an interrupt kept the last call from waiting
                    call(driver.cuStreamSynchronize, self._stream)
                if key != self._key:
                    self._bind(key, feed)
                if terms.note is not None:
                    return self._start_timed(feed, terms, terms.note)
                # Outside the graph, so that the bus is at work while the launch is prepared.
                stream, event = self._stream, self._event
                borrowed = self._binding.inputs.upload(feed, stream, event) and terms.overlapped
                if borrowed:
                    call(driver.cuEventRecord, event, stream)
                self._launch(not terms.on_gpu)
                self._held = feed, self._binding.outputs.download_some(terms.on_gpu, stream) if terms.on_gpu else {}
                if borrowed:
                    call(driver.cuEventSynchronize, event)
            except BaseException:
                driver.cuStreamSynchronize(self._stream)  # the feed and the buffers are free again
                raise

    def finish(self, terms: Terms) -> Tensors:
        with self._lock:
            held, binding = self._held, self._binding
            if self._closed or held is None:
                raise RunError(CLOSED)
            call(driver.cuStreamSynchronize, self._stream)
            self._held = None
            began = terms.note and time.perf_counter()
            outputs: Tensors = binding.outputs.collect(terms.on_gpu, self._stream)
            if terms.on_gpu or binding.host_outputs or binding.sized_by_data:
                outputs |= held[1] | self._irregular_outputs(terms)
            if terms.note and began:
                terms.note("copy out", "", time.perf_counter() - began)
            if terms.review is None:
                return outputs
            return terms.review(outputs, binding.inputs.on_device() | binding.host_inputs)

    def copy_feed(self) -> Tensors:
        """That of the call in flight, or of the last one."""
        with self._gpu, self._lock:
            if self._closed:
                raise RunError(CLOSED)
            copy, binding = self._bench.arrays.copy, self._binding
            feed: Tensors = {name: copy(array, self._stream) for name, array in binding.inputs.on_device().items()}
            call(driver.cuStreamSynchronize, self._stream)
            return feed | binding.host_inputs

    def time_layers(self, key: Hashable, feed: Tensors) -> list[tuple[str, float]]:
        """Each layer's seconds. It slows all later calls, so the lane is for nothing else."""
        with self._lock:
            if self._closed:
                raise RunError(CLOSED)
            timer = self._attach_timer()
            self.start(key, feed, Terms())
            self.finish(Terms())
            with self._gpu:
                return timer.read(self._binding.context)

    def close(self) -> None:
        with self._gpu, self._lock:
            if not self._closed:
                self._closed = True
                driver.cuStreamSynchronize(self._stream)
                self._held = None
                self._drop_graphs()
                self._gpu.free_graph_memory()
                self._binding.close()
                driver.cuEventDestroy(self._event)
                driver.cuStreamDestroy(self._stream)

    def _bind(self, key: Hashable, feed: Tensors) -> None:
        self._key, self._has_run = None, False
        self._drop_graphs()  # they hold the context's state for the old shapes
        self._in_turn(key, lambda: self._binding.bind(key, feed))
        self._key = key

    def _in_turn(self, key: Hashable, work: Callable[[], T]) -> T:
        kernels, specialised = self._plan.kernels, self._role.specialised
        if kernels is None or (specialised and self._has_run):
            return work()
        return kernels.in_turn(key, work, specialised=specialised)

    def _start_timed(self, feed: Tensors, terms: Terms, note: Callable[[Part, str, float], None]) -> None:
        @contextlib.contextmanager
        def timed(part: Part) -> Iterator[None]:
            began = time.perf_counter()
            yield
            call(driver.cuStreamSynchronize, self._stream)
            note(part, "", time.perf_counter() - began)

        with timed("copy in"):
            self._binding.inputs.upload(feed, self._stream, self._event)
        with timed("run"):
            self._launch(download=False)
        with timed("copy out"):
            self._held = feed, self._binding.outputs.download_some(terms.on_gpu, self._stream)

    def _launch(self, download: bool) -> None:
        if (graph := self._graphs.get(download)) is None:
            graph = self._record(download)
        if graph is None:
            self._run(download)
        else:
            call(driver.cuGraphLaunch, graph, self._stream)

    def _record(self, download: bool) -> Any:
        """A graph, if the time has come for one. Without it, the context is ready to be run."""
        binding, ordered = self._binding, self._role.ordered
        if download:
            binding.outputs.prepare_download()
        if ordered and self._captures_left and not self._has_run:
            self._run(download)  # its results do not count
        if self._captures_left and self._has_run:  # TensorRT must have run these shapes once
            needs_host = binding.sized_by_data or binding.host_outputs
            if not needs_host and self._plan.library.can_capture(binding.context, int(self._stream)):
                for _ in range(self._captures_left if ordered else 1):  # with a timer, there is no later chance
                    if graph := self._capture(download):
                        self._graphs[download] = graph
                        return graph
            else:
                self._captures_left = 0
            self._plan.library.errors.clear()
            _log.debug("This call is launched by TensorRT, not replayed as a recorded CUDA graph.")
        if ordered:
            self._attach_timer()  # it puts an event between any two kernels
        return None

    def _capture(self, download: bool) -> Any:
        edit = order_kernels if self._role.ordered else None
        if not (graph := alone(lambda: capture(self._stream, lambda: self._enqueue(download), edit))):
            self._captures_left -= 1
        return graph

    def _attach_timer(self) -> Any:
        if self._binding.profiler is None:
            self._drop_graphs()
            self._binding.profiler = layer_timer(self._plan.library.api, self._binding.context)
        return self._binding.profiler

    def _run(self, download: bool) -> None:
        with launching():
            launched = self._in_turn(self._key, lambda: self._enqueue(download))
        if not launched:
            self._key = None
            raise self._plan.failure("failed to run")
        if self._plan.kernels is not None:
            self._plan.kernels.note_run(self._key, specialised=self._role.specialised)
        self._has_run = True

    def _enqueue(self, download: bool) -> bool:
        if not self._binding.context.execute_async_v3(int(self._stream)):
            return False
        if download:
            self._binding.outputs.download(self._stream)
        return True

    def _irregular_outputs(self, terms: Terms) -> Tensors:
        outputs: Tensors = {name: array.copy() for name, array in self._binding.host_outputs.items()}
        for name, allocator in self._binding.sized_by_data.items():
            with self._gpu:
                result = allocator.result()
                outputs[name] = (
                    self._bench.arrays.copy(result, self._stream) if name in terms.on_gpu else result.numpy()
                )
                call(driver.cuStreamSynchronize, self._stream)
        return outputs

    def _drop_graphs(self) -> None:
        while self._graphs:
            driver.cuGraphExecDestroy(self._graphs.popitem()[1])
