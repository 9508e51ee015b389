"""What the engines of one active runner share."""

from __future__ import annotations

from collections.abc import Callable

from trtkit.trt.array_pool import ArrayPool
from trtkit.trt.copiers import Copiers
from trtkit.trt.crew import Crew
from trtkit.trt.cuda import Gpu, is_forked
from trtkit.trt.host_pool import HostPool
from trtkit.trt.library import TensorRT
from trtkit.trt.pinning import Pinner


class Workbench:
    def __init__(self, library: TensorRT, gpu: Gpu) -> None:
        self.library, self.gpu = library, gpu
        self.copiers = Copiers(gpu)  # each thread also sends what it has staged
        self.arrays, self.host_arrays, self.pinner = ArrayPool(gpu), HostPool(), Pinner(gpu)
        self.background = Crew(1, "trtkit-specialising")
        self.room_makers: set[Callable[[], int]] = set()

    def make_room(self) -> bool:
        """Free what only serves speed, and tell whether there was any."""
        self.background.wait()
        return sum(free() for free in list(self.room_makers)) > 0

    def close(self) -> None:
        """After its engines."""
        if not is_forked():
            self.background.close()
            self.copiers.close()
            self.arrays.close()
            self.host_arrays.close()
            self.pinner.close()
