"""An engine on the GPU, shared by any number of calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trtkit.errors import RunError
from trtkit.mapped import Blob
from trtkit.tensors import Arrays, Shape
from trtkit.trt.cuda import Gpu
from trtkit.trt.kernel_cache import KernelCache
from trtkit.trt.lane import Lane, setup_lock
from trtkit.trt.library import TensorRT

_STEADY_CALLS = 4


class Engine:
    """Each call in flight has a lane of its own, so calls may overlap and come from several threads."""

    def __init__(
        self, library: TensorRT, gpu: Gpu, plan: Blob, *, memory_follows_shapes: bool, ordered: bool = False
    ) -> None:
        self._library, self._gpu = library, gpu
        self._memory_follows_shapes, self._ordered = memory_follows_shapes, ordered
        self._idle: dict[bool, list[Lane]] = {True: [], False: []}  # by whether they replay
        self._last_shapes: list[Shape] = []
        self._steady_shapes: list[Shape] | None = None
        self._streak = 0
        self._kernels: Any = None
        self._engine: Any = None
        with setup_lock, gpu:
            self._runtime = library.api.Runtime(library.logger)
            self._runtime.error_recorder = library.errors
            self._engine = self._runtime.deserialize_cuda_engine(plan)
            if self._engine is None:
                raise RunError(
                    f"{library.package} {library.version} cannot load the engine on the {gpu.name}: "
                    f"{library.errors.take()} Check that it supports this card, and convert the model here."
                )
            if library.compiles_at_run_time:
                self._cache = KernelCache(plan, gpu.name)
                self._kernels = self._engine.create_runtime_config().create_runtime_cache()
                if stored := self._cache.read():
                    self._kernels.deserialize(stored)  # refused, harmlessly, after a change of driver
                    library.errors.clear()
            lane = self._new_lane(replay=True)
            self._dynamic = lane.dynamic
            self._release(lane)
            self._save_kernels()

    def start(self, feed: Arrays, review: Callable[[Arrays, Arrays], Arrays] | None = None) -> Callable[[], Arrays]:
        """Queue the work, having copied the feed. Call the result, once, to wait for the outputs.

        `review` gets the outputs and the copy of the feed, and has the last word.
        """
        replay = not self._dynamic or self._is_steady([feed[name].shape for name in sorted(feed)])
        try:
            lane = self._idle[replay].pop()
        except IndexError:
            lane = self._new_lane(replay=replay)

        def finish() -> Arrays:
            try:
                return lane.finish() if review is None else review(lane.finish(), lane.staged_feed)
            finally:
                self._release(lane)

        try:
            lane.start(feed)
        except BaseException:
            self._release(lane)
            raise
        return finish

    def close(self) -> None:
        with setup_lock, self._gpu:
            engine, self._engine = self._engine, None
            for lanes in self._idle.values():
                while lanes:
                    lanes.pop().close()
            if engine is not None:
                self._save_kernels()  # now with those for the shapes that it met
            self._kernels = None
            del engine

    def _is_steady(self, shapes: list[Shape]) -> bool:
        """Recording a graph costs more than a call, so only shapes that come several times in a row get one."""
        self._streak = self._streak + 1 if shapes == self._last_shapes else 1
        self._last_shapes = shapes
        if self._streak >= _STEADY_CALLS or self._steady_shapes is None:
            self._steady_shapes = shapes
        return shapes == self._steady_shapes

    def _new_lane(self, *, replay: bool) -> Lane:
        with setup_lock, self._gpu:
            if self._engine is None:
                raise RunError("The runner was closed during the call. Finish all calls inside its `with` block.")
            workspace = None if self._memory_follows_shapes else self._engine.device_memory_size_v2
            parts = self._library, self._gpu, self._runtime, self._engine, self._kernels
            return Lane(*parts, workspace, replay=replay, ordered=self._ordered)

    def _release(self, lane: Lane) -> None:
        self._idle[lane.replay].append(lane)
        if self._engine is None:
            self.close()

    def _save_kernels(self) -> None:
        if self._kernels is not None and (content := self._kernels.serialize()) is not None:
            self._cache.write(memoryview(content))
