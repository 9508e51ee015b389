"""Time each detector as one FP16 engine and in pieces, from a uint8 image to NumPy detections.

    python -m benchmarks.detector_latency FOLDER [NAME ...]

FOLDER comes from `benchmarks.detector_export`. The exit status is 1 if an answer is wrong or a target is missed.
"""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

import numpy as np
import onnx

from benchmarks.detectors import DETECTIONS, TARGETS, feeds
from benchmarks.timing import milliseconds
from trtkit import Comparator, CreateTrtGraph, Detections, FunctionRunner, LoadOnnx, TrtRunner
from trtkit.trt.cuda import first_gpu

WHOLE = ("one engine", "one engine, any size")
LEAST_GAIN, CALLS = 3, 20
SLOW_MILLISECONDS = 40  # a form that takes longer is timed only three times
# Rounding changes a few proposals, and only the raw outputs can tell that from a lost detection.
CHANGED_PROPOSALS = 10  # the most that right answers needed; see docs/limits.md


def without_raw_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """What `outputs=` gives."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    copy.graph.output.extend(value for value in model.graph.output if value.name in DETECTIONS)
    return copy


def agrees(recorded: list[dict[str, np.ndarray]], runner: TrtRunner, name: str, comparator: Comparator) -> bool:
    with runner:
        answers = iter([{key: result[key] for key in runner.outputs} for result in recorded])
        comparison = comparator.run([FunctionRunner(lambda _: next(answers), name="TensorFlow"), runner], feeds(name))
    if not comparison:
        print(comparison)
    return bool(comparison)


def measure(folder: Path, name: str) -> bool:
    target, full = TARGETS[name], LoadOnnx(folder / f"{name}.onnx")()
    model, fixed = without_raw_outputs(full), {"image_tensor": (1, *target.size, 3)}
    with np.load(folder / f"{name}.npz") as stored:
        recorded = [dict(zip(stored, arrays, strict=True)) for arrays in zip(*stored.values(), strict=True)]
    forms = {
        WHOLE[0]: {"input_shapes": fixed},
        WHOLE[1]: {},
        "NMS on the CPU": {"input_shapes": fixed, "exclude": "NonMaxSuppressionV5"},
        "NMS and its loop on the CPU": {"input_shapes": fixed, "exclude": "*BatchMultiClassNonMaxSuppression/*"},
        "no rewrites": {"input_shapes": fixed, "lower": False},
    }
    graphs = {form: CreateTrtGraph(model, precision="FP16", **options)() for form, options in forms.items()}
    comparator = Comparator([Detections(max_unmatched=CHANGED_PROPOSALS * target.two_stage)])
    with contextlib.ExitStack() as stack:
        runners = {form: stack.enter_context(TrtRunner(graph, name=form)) for form, graph in graphs.items()}
        right = all([agrees(recorded, runners[form], name, comparator) for form in WHOLE])  # noqa: C419 (print each)
        if target.two_stage:
            with_raw = TrtRunner(CreateTrtGraph(full, precision="FP16", input_shapes=fixed), name="with raw outputs")
            right &= agrees(recorded, with_raw, name, Comparator())
        contenders = {form: runner.infer for form, runner in runners.items()}
        times = milliseconds(contenders, feeds(name), calls=1, rounds=3)
        quick = {form: infer for form, infer in contenders.items() if times[form].min() < SLOW_MILLISECONDS}
        times |= milliseconds(quick, feeds(name), CALLS)

    medians = {form: float(np.median(values)) for form, values in times.items()}
    in_pieces = min(median for form, median in medians.items() if form not in WHOLE)
    print(f"{name}, {target.size}, {graphs[WHOLE[0]].report.tensorrt}; agrees with TensorFlow: {right}")
    for form, values in times.items():
        segments = len(graphs[form].report.segments)
        print(f"  {form}: {medians[form]:.3f} ms (p99 {np.percentile(values, 99):.3f}), {segments} segments")
    fast = all(medians[form] <= target.milliseconds and not graphs[form].report.fallbacks for form in WHOLE)
    gain = in_pieces / medians[WHOLE[0]]
    print(f"  {target.milliseconds} ms {'met' if fast else 'MISSED'}; {gain:.1f}x the best in pieces", end=", ")
    print(f"{LEAST_GAIN}x {'met' if gain >= LEAST_GAIN else 'MISSED'}")
    return right and fast and gain >= LEAST_GAIN


if __name__ == "__main__":
    print(first_gpu().name)
    passed = [measure(Path(sys.argv[1]), name) for name in sys.argv[2:] or TARGETS]
    sys.exit(0 if all(passed) else 1)
