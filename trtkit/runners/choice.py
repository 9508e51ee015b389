"""The runners that check a conversion when the user names none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trtkit.errors import OptionError
from trtkit.runners.base import Runner
from trtkit.runners.converted import CpuRunner, TrtRunner, has_gpu
from trtkit.runners.onnx import OnnxRunner
from trtkit.runners.tf import TfRunner
from trtkit.tf.graph import TfGraph

MakeRunner = Callable[[Any], Runner]


def source_runner(source: Any) -> Runner:
    return TfRunner(source) if isinstance(source, TfGraph) else OnnxRunner(source)


def default_runner() -> MakeRunner:
    return TrtRunner if has_gpu() else CpuRunner


def check_runner(runner: object) -> None:
    if not (runner is None or callable(runner)):
        raise OptionError(f"runner must be a class such as CpuRunner or TrtRunner, not {runner!r}.")
