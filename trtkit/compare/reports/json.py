"""A comparison as strict JSON, with nothing left out but pixels and single errors."""

from __future__ import annotations

import base64
import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np

from trtkit.compare.findings import Details, Picture
from trtkit.compare.reports.overview import Outcome, outcomes
from trtkit.compare.reports.wording import dtype_name

if TYPE_CHECKING:
    from trtkit.compare.comparison import Comparison

_FORMAT = 1
_LARGEST_SAFE_INTEGER = 2**53  # many readers hold every number as a double


def render(comparison: Comparison) -> str:
    document = {
        "format": _FORMAT,
        "passed": bool(comparison),
        "runners": comparison.runners,
        "iterations": comparison.iterations,
        "failures": comparison.failures,
        "outputs": [_output(outcome) for outcome in outcomes(comparison)],
        "timings": comparison.timings,
        "pictures": comparison.pictures,
    }
    return json.dumps(_plain(document), allow_nan=False)


def _output(outcome: Outcome) -> dict[str, object]:
    summary = outcome.summary
    return {
        "runner": outcome.runner,
        "output": outcome.output,
        "verdict": outcome.verdict,
        "dtype": summary and dtype_name(summary.dtype),
        **{
            name: summary and getattr(summary, name)
            for name in ("shape", "precision", "iteration", "largest_error", "histogram")
        },
        "sampled": outcome.sampled,
    }


def _plain(value: Any) -> object:
    match value:
        case None | bool() | str():
            return value
        case int() | np.integer():
            return int(value) if abs(int(value)) <= _LARGEST_SAFE_INTEGER else str(Decimal(int(value)))
        case float() | np.floating():
            return float(value) if math.isfinite(value) else json.dumps(float(value))  # "NaN" or "Infinity", as text
        case complex() | np.complexfloating():
            return _plain({"real": value.real, "imag": value.imag})
        case bytes():
            return {"base64": base64.b64encode(value).decode()}
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case Sequence():
            return [_plain(item) for item in value]
        case Details():
            return _plain({**vars(value), "share": value.share})
        case Picture():
            return _plain({name: item for name, item in vars(value).items() if name != "pixels"})
    return _plain(vars(value)) if dataclasses.is_dataclass(value) else repr(value)
