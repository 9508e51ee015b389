"""What the engines of one active runner share."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from trtkit.trt.array_pool import ArrayPool
from trtkit.trt.copiers import Copiers
from trtkit.trt.cuda import Gpu, is_forked
from trtkit.trt.host_pool import HostPool
from trtkit.trt.library import TensorRT
from trtkit.trt.pinning import Pinner

_log = logging.getLogger("trtkit")


class Workbench:
    def __init__(self, library: TensorRT, gpu: Gpu) -> None:
        self.library, self.gpu = library, gpu
        self.copiers = Copiers(gpu.__enter__)  # for the life of each thread, which also sends what it has staged
        self.arrays, self.host_arrays, self.pinner = ArrayPool(gpu), HostPool(), Pinner(gpu)
        self._background = ThreadPoolExecutor(1, "trtkit-specialising")
        self.room_makers: set[Callable[[], int]] = set()

    def in_background(self, chore: Callable[[], None]) -> Future[None]:
        """It raises `RuntimeError` once the main thread has ended."""

        def logged() -> None:
            try:
                chore()
            except Exception:  # no caller is there to get it
                _log.exception("TrtRunner's work in the background failed. Calls go on, but may be slower.")

        return self._background.submit(logged)

    def soon(self, chore: Callable[[], None]) -> None:
        """In the background, or at once if that takes no more work."""
        try:
            self.in_background(chore)
        except RuntimeError:
            chore()

    def wait_for_background(self) -> None:
        with contextlib.suppress(RuntimeError):  # it takes no work once the main thread has ended
            self._background.submit(int).result()

    def make_room(self) -> bool:
        """Free what only serves speed, and tell whether there was any."""
        self.wait_for_background()
        return sum(free() for free in list(self.room_makers)) > 0

    def close(self) -> None:
        """After its engines."""
        if not is_forked():
            self._background.shutdown()
            self.copiers.close()
            self.arrays.close()
            self.host_arrays.close()
            self.pinner.close()
