"""Cut a failing model down to the fewest nodes that still fail in the same way."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from trtkit.compare.comparator import Validators, as_comparator
from trtkit.compare.results import RunResults
from trtkit.data import Data, DataLoader
from trtkit.debugging.bug_report import Reduction, script_for
from trtkit.debugging.converting import check_options, check_shape_names, shapes_for
from trtkit.debugging.judging import for_inner_tensors, in_words, spooled_feeds
from trtkit.debugging.search import pruned, shortest
from trtkit.errors import ConversionError, MissingPackageError, NoGpuError, OptionError, RunError, TrtkitError, brief
from trtkit.loaders.onnx import as_onnx, resolve_model
from trtkit.precision.names import QUANTISED
from trtkit.progress import progress
from trtkit.runners.choice import MakeRunner, check_runner, default_runner
from trtkit.runners.converted import CpuRunner
from trtkit.runners.onnx import OnnxRunner
from trtkit.tensors import Arrays, as_names, public_name

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

_PARTICULARS = re.compile(r"'[^']*'|\"[^\"]*\"|\{[^}]*\}|[-\d.]+")  # names, shapes and numbers change with the cut
_PATTERN_OPTIONS = ("exclude", "keep_fp32", "keep_fp16")
_FOR_THE_WHOLE = ("scales", "save_scales")
_UNRELATED = (OptionError, MissingPackageError, NoGpuError)  # to the model


class _Fault(NamedTuple):
    way: object  # equal for two faults of one kind
    message: str


class _Conversion:
    """The default check: the conversion raises, or differs from ONNX Runtime."""

    def __init__(self, source: onnx.ModelProto, validators: Validators, runner: MakeRunner, options: dict[str, Any]):
        self._outputs, self._options = {public_name(value.name) for value in source.graph.output}, options
        self._source, self._comparator, self._runner = source, as_comparator(validators), runner

    def __call__(self, model: onnx.ModelProto, feed: Arrays) -> _Fault | None:
        options, comparator = self._settings(model, feed)
        data = [feed] if options["precision"] in QUANTISED else None
        try:
            graph = check_options(model, data, options | {"cache": False})()
            with self._runner(graph) as runner:
                actual, precision, cutoffs = runner.infer(feed), runner.precision, runner.cutoffs
        except TrtkitError as error:
            if isinstance(error, _UNRELATED) and model is self._source:
                raise
            kind = type(error).__name__
            return _Fault((kind, _PARTICULARS.sub("", brief(error))), f"{kind}: {brief(error)}")
        expected = RunResults.record(OnnxRunner(model), [feed])
        if not comparator.compare(expected, expected):  # such as for a mask of infinities, which is no fault
            return None
        failures = comparator.compare(expected, actual, precision=precision, cutoffs=cutoffs).failures
        return _Fault(failures[0].validator, in_words(failures[0])) if failures else None

    def script(self, model: onnx.ModelProto, feed: Arrays) -> str:
        return script_for(*self._settings(model, feed), self._runner)

    def _settings(self, model: onnx.ModelProto, feed: Arrays) -> tuple[dict[str, Any], Any]:
        options = self._options | {"input_shapes": shapes_for([feed], self._options.get("input_shapes"))}
        if model is not self._source:
            options = {name: value for name, value in options.items() if name not in _FOR_THE_WHOLE}
            for option in options.keys() & _PATTERN_OPTIONS:
                options[option] = _still_matching(model, as_names(options[option], option))
        whole = {public_name(value.name) for value in model.graph.output} == self._outputs
        return options, self._comparator if whole else for_inner_tensors(self._comparator)


def reduce_failure(
    model: Any,
    data: Data | None = None,
    *,
    fails: Callable[[onnx.ModelProto, Arrays], object] | None = None,
    validators: Validators = None,
    runner: MakeRunner | None = None,
    **options: Any,
) -> Reduction:
    """The smallest part of a model that fails as the whole does on the first failing feed of `data`.

    Args:
        fails: Gets an ONNX model and a feed, and returns `True`, or a text that must stay the same, if it fails.
            By default a model fails if its conversion raises or differs from ONNX Runtime.
        validators, runner, options: For that default, as for `compare_layers`.
    """
    from trtkit.debugging.cutting import Cutter, ancestry
    from trtkit.onnx.origins import chief_origin

    data = DataLoader() if data is None else data
    precision = check_options(model, data, options).precision
    check_runner(runner)
    if fails is not None and (not callable(fails) or options or validators is not None or runner is not None):
        raise OptionError("fails must be a function of a model and a feed. It takes the place of all other options.")
    feeds = spooled_feeds(source := resolve_model(model, "reduce_failure"), data)
    check_shape_names(options, feeds[0])
    try:
        source = as_onnx(source, {name: array.ndim for name, array in feeds[0].items()})
    except ConversionError as error:
        raise ConversionError(
            "Only a model that is wholly ONNX can be reduced. Use compare_layers, or cut the TensorFlow parts off with "
            f"inputs= and outputs=. Its export says: {error}"
        ) from error
    runner = runner or (CpuRunner if fails else default_runner())
    conversion = _Conversion(source, validators, runner, options | {"precision": precision})
    check = conversion if fails is None else _asking(fails)

    for trials, feed in enumerate(feeds, 1):  # noqa: B007 (the search counts on)
        if fault := check(source, feed):
            break
    else:
        if fails is not None:
            raise OptionError(
                "The function given as fails says that the whole model passes on every feed, so there is nothing to "
                "reduce. Pass the failing feed, and have the function return True or a text when the model fails."
            )
        raise OptionError(
            "The model's ONNX form fails on no feed in a way that ONNX Runtime does not, so there is nothing to "
            "reduce. Pass the failing feed and options, or look for a fault in the export with compare_layers."
        )
    cutter = Cutter(source, feed)
    best, tried = cutter.whole, {frozenset(cutter.whole.nodes): True, frozenset(): False}

    def still_fails(nodes: Sequence[ir.Node]) -> bool:
        nonlocal best, fault, trials
        if (key := frozenset(nodes)) not in tried:
            tried[key], case = False, None
            with contextlib.suppress(RunError):  # no inputs can be had for this cut
                case = cutter.cut(best, nodes)
            if case is not None and case.feed and fault is not None:
                trials += 1
                advance()
                if (found := check(case.model, case.feed)) and found.way == fault.way:
                    tried[key], best, fault = True, case, found
        return tried[key]

    with progress("Reducing") as advance:
        nodes = best.nodes
        shortest(len(nodes), lambda count: still_fails(nodes[:count]))
        still_fails(ancestry(best.nodes))
        nodes, count = best.nodes, 1
        while count < len(nodes) and not still_fails(nodes[-count:]):  # most faults lie in the last few
            count *= 2
        nodes = best.nodes
        shortest(len(nodes), lambda more: more > count // 2 and still_fails(nodes[-more:]))
        pruned(best.nodes, still_fails, run=max(1, len(best.nodes) // 2))

    names = tuple(dict.fromkeys(f"{name} ({op})" for name, op in map(chief_origin, best.nodes)))
    script = conversion.script(best.model, best.feed) if fails is None else None
    return Reduction(best.model, best.feed, names, fault.message, trials, len(cutter.whole.nodes), script)


def _asking(fails: Callable[[onnx.ModelProto, Arrays], Any]) -> Callable[[onnx.ModelProto, Arrays], _Fault | None]:
    def check(model: onnx.ModelProto, feed: Arrays) -> _Fault | None:
        (copy := type(model)()).CopyFrom(model)
        if not (answer := fails(copy, {name: array.copy() for name, array in feed.items()})):
            return None
        return _Fault(answer, answer) if isinstance(answer, str) else _Fault(True, "the given check says that it fails")

    return check


def _still_matching(model: onnx.ModelProto, patterns: Sequence[str]) -> list[str]:
    """A pattern that matches no node would be an error."""
    from trtkit.onnx.editing import editable_copy
    from trtkit.onnx.exclusion import matching

    editable, found = editable_copy(model), []
    for pattern in patterns:
        with contextlib.suppress(OptionError):
            found.append(next(matching(editable, [pattern], ""))[1])
    return found
