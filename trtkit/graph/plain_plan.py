"""A plan that was built elsewhere, as a graph of one step."""

from __future__ import annotations

from pathlib import Path

from trtkit.errors import FileError, NoGpuError
from trtkit.graph.archive import Saved
from trtkit.graph.options import Options
from trtkit.graph.program import Program, Step
from trtkit.graph.report import Report, Segment
from trtkit.mapped import PackedModel
from trtkit.recognition import ENGINE, wrong_file
from trtkit.shape_plans import ShapePlan
from trtkit.tensors import by_public_name, public_name
from trtkit.trimming import Trimming
from trtkit.trt.library import find_tensorrt
from trtkit.trt.protocol import Request


def read_plan(path: Path, precision: str) -> Saved:
    try:
        plan = path.read_bytes()
    except OSError as error:
        raise wrong_file(path, ENGINE, str(error.strerror)) from error
    if plan[1:4] != b"trt":
        raise wrong_file(path, ENGINE, "it does not begin as a plan does")
    library = find_tensorrt()
    from trtkit.trt.inspection import describe_plan

    try:
        inputs, outputs, ranges = describe_plan(library, plan)
    except NoGpuError as error:
        raise NoGpuError(f"TensorRT can read the plan {str(path)!r} only on a GPU, and there is none.") from error
    except ValueError as error:
        raise FileError(f"Cannot use the plan {str(path)!r}: {error}") from error
    shapes: ShapePlan = {public_name(name): (planned,) for name, planned in ranges.items()}
    report = Report(
        engines=1,
        segments=(Segment("tensorrt", (), tuple(map(public_name, inputs)), tuple(map(public_name, outputs))),),
        fallbacks=(),
        flop_share=1.0,
        flop_share_is_bound=False,
        precision=precision,
        arithmetic=library.arithmetic(precision),
        kept_in_fp32=(),
        shapes={name: str(planned) for name, (planned,) in shapes.items()},
        tensorrt=f"{library.package} {library.version}",
    )
    step = Step(tuple(inputs), tuple(outputs), {}, PackedModel(b""), plan, Request(tf32=True))
    tools = library.package, library.version
    program = Program((step,), shapes, outputs, *tools, report, Trimming(), None, library.target)
    return Saved(program, Options(precision, 1, False, "error"), by_public_name(inputs, "The plan"), None)
