"""Build a converted graph's engines again, for another TensorRT or another GPU."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from trtkit.errors import NoEngineError, TrtkitError
from trtkit.graph.archive import Saved
from trtkit.graph.engine_cache import cached
from trtkit.graph.program import Program, Step
from trtkit.progress import progress
from trtkit.trt.library import TensorRT
from trtkit.trt.protocol import Refusal

if TYPE_CHECKING:
    from trtkit.trt.builder import Builder

_log = logging.getLogger("trtkit")


def suits(program: Program, library: TensorRT) -> bool:
    same_tensorrt = (program.package, program.version) == (library.package, library.version)
    return same_tensorrt and program.gpu in (None, library.target)


def rebuilt(saved: Saved, library: TensorRT) -> Saved:
    """The segments stay as they are."""
    program, now = saved.program, f"{library.package} {library.version}"
    _log.warning(
        "The engines were built by %s%s, so they are rebuilt with %s%s. Save the graph again to skip this.",
        *(program.report.tensorrt, _on(program.gpu), now, _on(library.target)),
    )

    def rebuild() -> Saved:
        from trtkit.trt.builder import Builder

        def refused(reason: str) -> NoEngineError:
            return NoEngineError(f"{now} cannot rebuild an engine: {reason}. Convert the source model again.")

        with Builder(library, saved.options.build_timeout) as builder, progress("Rebuilding"):
            steps = tuple(built_again(step, builder, refused) for step in program.steps)
        report = program.report
        arithmetic = (
            report.arithmetic if report.arithmetic not in ("FP32", "TF32") else library.arithmetic(report.precision)
        )
        report = dataclasses.replace(report, tensorrt=now, arithmetic=arithmetic)
        tools = {"package": library.package, "version": library.version, "gpu": library.target}
        return saved._replace(program=dataclasses.replace(program, steps=steps, report=report, **tools), source=None)  # type: ignore[arg-type]

    return cached(library, (program, saved.options), rebuild, enabled=saved.options.cache)._replace(source=saved.source)


def built_again(step: Step, builder: Builder, refused: Callable[[str], TrtkitError]) -> Step:
    """With new engines, its standby's too, from the models and requests that it holds."""
    if step.request is None:
        return step
    plan = builder.build(step.model, step.request) if step.model.content else Refusal("there is only the plan")
    if isinstance(plan, Refusal):
        raise refused(plan.reason)
    return dataclasses.replace(step, plan=plan, standby=step.standby and built_again(step.standby, builder, refused))


def _on(gpu: str | None) -> str:
    return "" if gpu is None else f" on the {gpu}"
