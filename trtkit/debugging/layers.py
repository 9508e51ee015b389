"""Compare TensorFlow, ONNX and TensorRT tensor by tensor."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from trtkit.compare.comparator import Comparator, Validators, as_comparator
from trtkit.compare.results import RunResults
from trtkit.data import Data, DataLoader
from trtkit.debugging.converting import Variant, check_options, check_shape_names, options_of, shapes_for
from trtkit.debugging.findings import ENGINE, EXPORT, Divergence, Layer
from trtkit.debugging.judging import Verdict, for_inner_tensors, spooled_feeds
from trtkit.debugging.layer_report import LayerComparison
from trtkit.debugging.residues import Peaks, harmless_residues
from trtkit.loaders.onnx import resolve_model
from trtkit.precision.names import QUANTISED, coarsest
from trtkit.progress import progress
from trtkit.runners.base import Runner
from trtkit.runners.choice import MakeRunner, check_runner, default_runner
from trtkit.runners.converted import CpuRunner
from trtkit.runners.function import FunctionRunner
from trtkit.runners.onnx import OnnxRunner
from trtkit.runners.tf import TfRunner
from trtkit.tensors import Array, Arrays, as_count, public_name
from trtkit.tf.graph import TfGraph

if TYPE_CHECKING:
    from trtkit.debugging.exposing import Exposer, Tensor

_RESIDUE = "it is zero but for rounding, which harms nothing after it"


@dataclass
class _Seen:
    """What one step of a conversion did to each tensor."""

    errors: dict[str, float] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    peaks: dict[str, Peaks] = field(default_factory=dict)
    precision: str = "FP32"

    def take(self, other: _Seen, names: Sequence[str]) -> None:
        self.errors |= {name: other.errors[name] for name in names if name in other.errors}
        self.faults |= {name: other.faults[name] for name in names if name in other.faults}
        self.peaks |= {name: other.peaks[name] for name in names if name in other.peaks}


@dataclass
class _Bench:
    exposer: Exposer
    conversion: Variant
    feeds: RunResults
    comparator: Comparator
    runner: MakeRunner
    engine: Runner | None = None  # the last one

    def look(self, tensors: Sequence[Tensor]) -> dict[str, _Seen]:
        """By step, with these tensors exposed."""
        model, inner = self.exposer.exposed(tensors), [tensor.name for tensor in tensors]
        conversion = self.conversion
        if inner:
            conversion = dataclasses.replace(conversion, model=model, cache=False, save_scales=None)
        self.engine = self.runner(conversion())
        with contextlib.ExitStack() as active:
            if isinstance(model, TfGraph):
                chain = [
                    TfRunner(model),
                    active.enter_context(_exported(model, conversion, self.feeds[0])),
                    self.engine,
                ]
            else:
                chain = [OnnxRunner(model), self.engine]
            chain = [active.enter_context(runner) for runner in chain]
            steps = (EXPORT, ENGINE)[3 - len(chain) :]
            seen, verdicts = {step: _Seen() for step in steps}, {}
            for index, step in enumerate(steps):
                seen[step].precision = precision = coarsest(runner.precision for runner in chain[: index + 2])
                comparators = self.comparator, for_inner_tensors(self.comparator)
                verdicts[step] = [Verdict(each, precision, self.engine.cutoffs) for each in comparators]
            for feed in self.feeds:
                expected = chain[0].infer(feed)
                for step, runner in zip(steps, chain[1:], strict=True):
                    _judge(expected, actual := runner.infer(feed), inner, verdicts[step], seen[step])
                    expected = actual
        for step in steps:
            for failure in (failure for verdict in verdicts[step] for failure in verdict.failures):
                seen[step].faults.setdefault(failure.output or "", f"{failure.validator}: {failure.message}")
        return seen

    def outputs_fail(self, seen: _Seen) -> bool:
        return any(output.name in seen.faults for output in self.exposer.outputs)

    def drop_residues(self, seen: _Seen) -> set[str]:
        tensors = [tensor for tensor in (*self.exposer.tensors, *self.exposer.outputs) if tensor.name in seen.peaks]
        floats = (array for feed in self.feeds for array in feed.values() if array.dtype.kind == "f")
        fed = max(map(_peak, floats), default=0) if seen.faults else 0
        for name in (residues := harmless_residues(tensors, seen.faults, seen.peaks, fed, seen.precision)):
            del seen.faults[name], seen.errors[name]
        return residues

    def bisect(self, step: str, plain: _Seen, residues: Collection[str]) -> Divergence:
        """A tensor that is right clears all that it is made from; one that is wrong clears all the rest."""
        wrong = next(output for output in self.exposer.outputs if output.name in plain.faults)
        found, suspects = Divergence(wrong.name, wrong.op, step, plain.faults[wrong.name]), wrong.lineage
        while left := [
            tensor for tensor in self.exposer.tensors if tensor.bit & suspects and tensor.name not in residues
        ]:
            tensor = min(left, key=lambda t: abs(2 * (t.lineage & suspects).bit_count() - len(left)))
            seen = self.look([tensor])[step]
            if tensor.name in seen.faults:
                found = Divergence(tensor.name, tensor.op, step, seen.faults[tensor.name])
                suspects &= tensor.lineage & ~tensor.bit
            elif self.outputs_fail(seen):
                suspects &= ~tensor.lineage
            else:
                message = "the fault goes away when this tensor is an output, so it lies in what is fused around it"
                return Divergence(tensor.name, tensor.op, step, message)
        return found


def compare_layers(
    model: Any,
    data: Data | None = None,
    *,
    validators: Validators = None,
    runner: MakeRunner | None = None,
    convert_with_data: bool = False,
    max_bytes: int = 1 << 28,
    **options: Any,
) -> LayerComparison:
    """Compare a model's inner tensors across its export to ONNX and across its engines.

    Args:
        data: As for `Comparator.run`.
        validators: As for `Comparator`, or a `Comparator`.
        runner: Runs the converted graph; by default `TrtRunner` if there is a GPU, and else `CpuRunner`.
        convert_with_data: Whether `CreateTrtGraph` gets `data` too, as it always does for INT8 and FP8.
        max_bytes: The most that one runner gives for one feed. A larger model takes several conversions.
        options: Those of `CreateTrtGraph`, such as `precision`.
    """
    from trtkit.debugging.exposing import Exposer, in_groups

    data, comparator = DataLoader() if data is None else data, as_comparator(validators)
    check_runner(runner)
    max_bytes = as_count(max_bytes, "max_bytes", least=1)
    options = options_of(check_options(model, data, options))
    feeds = spooled_feeds(source := resolve_model(options["model"], "compare_layers"), options["data"])
    check_shape_names(options, feeds[0])
    options |= {"model": source, "input_shapes": shapes_for(feeds, options["input_shapes"])}
    options["data"] = feeds if convert_with_data or options["precision"] in QUANTISED else None
    conversion = Variant(**options, measure=True)
    saved, lowered = conversion.rehearsal(source)
    exposer = Exposer(source, lowered, saved.program.shapes)
    del saved, lowered
    bench = _Bench(exposer, conversion, feeds, comparator, runner or default_runner())

    plain, hidden = bench.look([]), set()
    whole = copy.deepcopy(plain)
    groups = in_groups(exposer.tensors, max_bytes)
    with progress("Comparing layers", len(groups)) as advance:
        for group in groups:
            seen = bench.look(group)
            for step, found in seen.items():
                whole[step].take(found, [tensor.name for tensor in group])
            hidden |= {step for step in plain if bench.outputs_fail(plain[step]) and not bench.outputs_fail(seen[step])}
            advance()
    residues = {step: bench.drop_residues(found) for step, found in whole.items()}
    layers = sorted(_layers([*exposer.tensors, *exposer.outputs], whole), key=lambda layer: layer.depth)
    excused = {layer.name for layer in layers if not layer.faults} & set().union(*residues.values())
    layers = [layer for layer in layers if layer.name not in excused]

    failing = [step for step in plain if bench.outputs_fail(plain[step])]
    first = next(
        (
            Divergence(layer.name, layer.op, step, layer.faults[step])
            for layer in layers
            for step in failing or plain
            if step in layer.faults
        ),
        None,
    )
    bisected = False
    if first is not None and first.step in hidden:
        first, bisected = bench.bisect(first.step, plain[first.step], residues[first.step]), True
    assert bench.engine is not None
    return LayerComparison(
        tuple(layers),
        first,
        outputs_pass=not failing,
        bisected=bisected,
        left_out=dict(exposer.left_out + Counter({_RESIDUE: len(excused)})),
        steps=tuple(plain),
        precision=conversion.precision,
        runner=bench.engine.name,
        emulated=isinstance(bench.engine, CpuRunner),
    )


def _layers(tensors: Sequence[Tensor], seen: Mapping[str, _Seen]) -> list[Layer]:
    return [
        Layer(
            name,
            op,
            depth,
            {step: found.errors[name] for step, found in seen.items() if name in found.errors and not selected},
            {step: found.faults[name] for step, found in seen.items() if name in found.faults},
        )
        for name, op, depth, *_, selected in tensors
    ]


def _judge(expected: Arrays, actual: Arrays, inner: Sequence[str], verdicts: Sequence[Verdict], seen: _Seen) -> None:
    verdicts[0].add(*({name: side[name] for name in side if name not in inner} for side in (expected, actual)))
    pairs = {name: _without_shared_gaps(expected[name], actual[name]) for name in inner}
    if pairs:
        verdicts[1].add(*({name: pair[side] for name, pair in pairs.items()} for side in (0, 1)))
    for name, array in expected.items():
        if array.dtype.kind in "fiubV":
            peaks = _peaks(*pairs.get(name, (array, actual[name])))
            error = peaks.error / (peaks.reference or 1) if math.isfinite(peaks.error) else math.inf
            seen.errors[name] = max(error, seen.errors.get(name, 0))
            seen.peaks[name] = Peaks(*map(max, peaks, seen.peaks.get(name, peaks)))


def _without_shared_gaps(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Inside a model, an infinity or a NaN that both sides have, as in a mask, is no fault."""
    if expected.shape != actual.shape or np.isfinite(expected).all():
        return expected, actual
    shared = (np.isinf(expected) & (expected == actual)) | (np.isnan(expected) & np.isnan(actual))
    return np.where(shared, 0, expected), np.where(shared, 0, actual)


@np.errstate(all="ignore")
def _peaks(expected: Array, actual: Array) -> Peaks:
    wide = expected if expected.dtype in (np.float32, np.float64) else expected.astype(np.float64)
    error = _peak(wide - actual) if expected.shape == actual.shape else math.inf
    return Peaks(_peak(wide), error if math.isfinite(error) else math.inf)


def _peak(array: Array) -> float:
    return float(np.abs(array).max(initial=0))


@contextlib.contextmanager
def _exported(source: TfGraph, conversion: Variant, feed: Arrays) -> Iterator[Runner]:
    """The export as the conversion gets it, with the parts that stay on TensorFlow."""
    from trtkit.graph.observing import annotated_copy, observing

    ranks = {name: array.ndim for name, array in feed.items()}
    model = conversion._editable(source, ranks, for_engines=True, lower=conversion.lower)
    model = annotated_copy(model, {name: (None,) * rank for name, rank in ranks.items()})
    with observing(model, list(model.graph.outputs)) as observe:
        yield FunctionRunner(lambda feed: {public_name(name): array for name, array in observe(feed).items()})
