"""An engine on the GPU, shared by any number of calls."""

from __future__ import annotations

import contextlib
import functools
import logging
import traceback
from collections.abc import Callable, Hashable

import numpy as np

from trtkit.errors import RunError
from trtkit.mapped import Blob
from trtkit.tensors import Tensors
from trtkit.trt.crew import lock_for_chores
from trtkit.trt.cuda import OutOfMemory, is_forked, setup_lock
from trtkit.trt.favourites import Favourite, Favourites
from trtkit.trt.lane import Lane, Role
from trtkit.trt.loaded import LoadedPlan
from trtkit.trt.terms import CLOSED, Part, Pending, Terms
from trtkit.trt.workbench import Workbench

_SHARE_FOR_FAVOURITES = 8  # they take at most one part in this many of the card's memory
_SHARE_OF_FREE = 4  # and each one part in this many of what is free
_SMALL_WORKSPACE = 128 << 20  # taken whole, which spares each change of shape a new plan for it
# TensorRT-RTX keeps some tens of kilobytes for each change of a context's shapes, until that context is destroyed.
_MOST_CHANGES = 1024
# And it keeps the kernels of each shape that it specialises for, some megabytes, until the engine is closed.
_LEAST_SPECIALISED = 16
_log = logging.getLogger("trtkit")


class Engine:
    """Each call in flight has a lane of its own, so calls may overlap and come from several threads.

    A CUDA graph is only valid while its context keeps its shapes. So in a range, the common lanes take any shape
    and record nothing, and the shapes that keep coming get lanes of their own, which are made in the background.
    """

    def __init__(
        self, bench: Workbench, plan: Blob, *, memory_follows_shapes: bool, general: bool, graphs: int
    ) -> None:
        """`general` forbids kernels to be specialised for the shapes of a range."""
        self._bench, self._lock, self._closed = bench, lock_for_chores(), False
        self._lanes: set[Lane] = set()
        self._favourites: Favourites[Lane] = Favourites(graphs, bench.gpu.memory // _SHARE_FOR_FAVOURITES)
        self._specialised: set[Hashable] = set()
        self._most_specialised = max(graphs, _LEAST_SPECIALISED)
        self._making = False
        self._warned = False
        self._common: list[Lane] = []
        self._for_layers: list[Lane] = []
        self._plan = LoadedPlan(bench.library, bench.gpu, plan)
        try:
            self._dynamic, whole = self._plan.dynamic, self._plan.engine.device_memory_size_v2
            workspace = None if memory_follows_shapes else whole
            ordered = bench.library.races(bench.gpu.generation)
            self._own_role = Role(workspace, True, not (self._dynamic and general), ordered)
            any_shape = Role(whole if whole <= _SMALL_WORKSPACE else workspace, False, False, ordered)
            self._common_role = any_shape if self._dynamic else self._own_role
            self._idle = [self._new_common_lane()]
            self._plan.save_first_kernels()
            bench.room_makers.add(self._drop_favourites)
        except BaseException:
            self.close()
            raise

    def start(self, feed: Tensors, terms: Terms) -> Pending:
        """Queue the work. Call the result, once, to wait for the outputs."""
        key: Hashable = ()
        favourite = None
        if terms.note is not None:
            self._note_layers(feed, terms.note)
        if self._dynamic:
            key = self._key_of(feed)
            with self._lock:
                favourite = self._favourites.take(key)
        if favourite is not None:
            lane = favourite.lane
        else:
            try:
                lane = self._idle.pop()
            except IndexError:
                lane = self._new_common_lane()
        try:
            lane.start(key, feed, terms)
            if self._dynamic and favourite is None:
                self._limit_changes()
                if not self._making:
                    self._consider(key, lane)
        except BaseException as error:
            self._release(lane, favourite)
            if isinstance(error, OutOfMemory) and self._bench.make_room():
                return self.start(feed, terms)
            raise

        def finish() -> Tensors:
            try:
                return lane.finish(terms)
            finally:
                self._release(lane, favourite)

        return finish

    def close(self) -> None:
        """Also the lanes of calls that were never finished."""
        if is_forked():
            return
        with self._lock:
            self._closed = True
            self._bench.room_makers.discard(self._drop_favourites)
        with contextlib.ExitStack() as cleanup:  # an interrupt in one step does not skip the others
            cleanup.callback(self._plan.close)
            cleanup.callback(self._close_lanes)
            self._bench.background.wait()

    def _key_of(self, feed: Tensors) -> Hashable:
        plan = self._plan
        shapes = tuple([feed[name].shape for name in plan.inputs])
        if not plan.on_host:
            return shapes
        return shapes, *(np.asarray(feed[name]).tobytes() for name in plan.inputs if name in plan.on_host)

    def _new_lane(self, role: Role) -> Lane:
        with self._bench.gpu, setup_lock:
            if self._closed:
                raise RunError(CLOSED)
            try:
                self._lanes.add(lane := Lane(self._plan, self._bench, role))
            except BaseException as error:
                traceback.clear_frames(error.__traceback__)  # a notebook keeps them, and they would keep the engine
                raise
        return lane

    def _new_common_lane(self) -> Lane:
        self._common.append(lane := self._new_lane(self._common_role))
        return lane

    def _limit_changes(self) -> None:
        if sum([lane.changes for lane in self._common]) >= _MOST_CHANGES:
            max(self._common, key=lambda lane: lane.changes).renew()

    def _release(self, lane: Lane, favourite: Favourite[Lane] | None) -> None:
        if favourite is None:
            self._idle.append(lane)
        else:
            favourite.busy = False

    def _discard(self, lane: Lane) -> None:
        lane.close()
        self._lanes.discard(lane)

    def _close_lanes(self) -> None:
        with setup_lock:  # a lane that is being made is then among them, and none follows it
            lanes = list(self._lanes)
        with contextlib.ExitStack() as cleanup:
            for lane in lanes:
                cleanup.callback(self._discard, lane)

    def _consider(self, key: Hashable, lane: Lane) -> None:
        """Give the shapes that this common lane is running a lane of their own, if they have earned it."""
        with self._lock:
            if self._closed or self._making or (losers := self._favourites.make_room(key, lane.size)) is None:
                return
            try:
                if not losers and lane.size * _SHARE_OF_FREE > self._bench.gpu.free_memory:
                    raise OutOfMemory("Too little GPU memory is free.")
                self._bench.background.submit(functools.partial(self._make_favourite, key, lane.copy_feed(), losers))
                self._making = True
                return
            except RunError as error:
                self._put_off(key, error)
        for loser in losers:
            self._discard(loser)

    def _make_favourite(self, key: Hashable, feed: Tensors, losers: list[Lane]) -> None:
        lane = None
        try:
            for loser in losers:
                self._discard(loser)
            lane = self._new_lane(self._role_of_favourite(key))
            for _ in ("compile", "record"):
                lane.start(key, feed, Terms())
                lane.finish(Terms())
            with self._lock:
                self._favourites.add(key, lane, lane.size)
        except Exception as error:
            if lane is not None:
                self._discard(lane)
            self._put_off(key, error)
        finally:
            with self._lock:
                self._making = False

    def _role_of_favourite(self, key: Hashable) -> Role:
        if len(self._specialised) < self._most_specialised:
            self._specialised.add(key)
        return self._own_role if key in self._specialised else self._own_role._replace(specialised=False)

    def _put_off(self, key: Hashable, error: Exception) -> None:
        with self._lock:
            self._favourites.put_off(key)
            if not (self._closed or self._warned):
                self._warned = True
                _log.warning("Some shapes get no CUDA graph of their own, and so run more slowly. %s", error)

    def _drop_favourites(self) -> int:
        with self._lock:
            lanes = self._favourites.give_up_idle()
        for lane in lanes:
            self._discard(lane)
        return len(lanes)

    def _note_layers(self, feed: Tensors, note: Callable[[Part, str, float], None]) -> None:
        self._bench.background.wait()
        try:
            lane = self._for_layers.pop()
        except IndexError:
            lane = self._new_lane(self._own_role._replace(replays=False))
        try:
            for name, seconds in lane.time_layers(self._key_of(feed), feed):
                note("layer", name, seconds)
        finally:
            self._for_layers.append(lane)
