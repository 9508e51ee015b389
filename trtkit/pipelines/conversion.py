"""Convert a model and check it against its source, in one call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from trtkit.compare.comparison import Comparison
from trtkit.files import PathLike
from trtkit.optional import require
from trtkit.pipelines.check import ConversionCheck


def _rereadable(data: Any) -> Any:
    """Both the conversion and the comparison read it."""
    return list(data) if isinstance(data, Iterator) else data


def check_conversion(model: Any, data: Any = None, **options: Any) -> Comparison:
    """Convert a TensorFlow or ONNX model, and compare the result with it.

    Args:
        model: As for `CreateTrtGraph`.
        data: As for `Comparator.run`. It also gives the shapes to build for.
        options: `validators`, as a list or a `Comparator`; `runner`, by default `TrtRunner` if there is a GPU and
            else `CpuRunner`; and those of `CreateTrtGraph` and `Comparator.run`.
    """
    return ConversionCheck(**options)(model, [data] if hasattr(data, "dtype") else _rereadable(data))[1]


def assert_converts(model: Any, data: Any = None, **options: Any) -> None:
    """`check_conversion` as an assertion: it raises `ComparisonError` with the report if the check fails."""
    __tracebackhide__ = True  # pytest then points at the caller
    check_conversion(model, data, **options).raise_if_failed()


def keras_callback(
    data: Any = None,
    *,
    every: int = 1,
    stop_on_failure: bool = True,
    save_to: PathLike | None = None,
    report_to: PathLike | None = None,
    input_signature: Any = None,
    **options: Any,
) -> Any:
    """A callback for `model.fit` that runs `check_conversion`. Its `comparisons` holds the verdicts by epoch.

    Args:
        data: As for `Comparator.run`, or as `validation_data` for `fit`.
        every: How many epochs lie between two checks. The weights that `fit` ends with are always checked.
        stop_on_failure: Whether a failed check raises `ComparisonError` out of `fit`. Otherwise it is printed.
        save_to: Where to save the `TrtGraph`, only if it passed. `{epoch}` or `{epoch:02d}` counts from 1.
        report_to: Where to save the `Comparison`, with `{epoch}` likewise.
        input_signature: As for `LoadKeras`.
        options: Those of `check_conversion`.
    """
    check = ConversionCheck(**options)
    require("keras", "tensorflow")
    from trtkit.pipelines.callback import ExportCheck

    return ExportCheck(check, _rereadable(data), every, stop_on_failure, save_to, report_to, input_signature)
