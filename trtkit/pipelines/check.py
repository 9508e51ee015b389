"""How to convert a model, and what to hold the result to."""

from __future__ import annotations

from typing import Any

from trtkit.compare.comparator import Validators, as_comparator
from trtkit.compare.comparison import Comparison
from trtkit.data import DataLoader
from trtkit.loaders.conversion import CreateTrtGraph, check_option_names
from trtkit.loaders.onnx import resolve_model
from trtkit.runners.choice import MakeRunner, check_runner, default_runner, source_runner

_RUN_OPTIONS = ("warm_up", "isolate", "timeout", "start_timeout", "executor")


class ConversionCheck:
    """Bad options raise at once."""

    def __init__(self, *, validators: Validators = None, runner: MakeRunner | None = None, **options: Any) -> None:
        check_option_names(options, also=[*_RUN_OPTIONS, "validators", "runner"])
        check_runner(runner)
        self._comparator = as_comparator(validators)
        self._runner = runner
        self._run_options = {name: options.pop(name) for name in _RUN_OPTIONS if name in options}
        self._options = options
        CreateTrtGraph(lambda: None, **self._options)

    def __call__(self, model: Any, data: Any) -> tuple[CreateTrtGraph, Comparison]:
        source = resolve_model(model, "The check of a conversion")
        is_noise = isinstance(data, DataLoader) and not data.shapes  # which would only pin the open sizes
        converted = CreateTrtGraph(source, data=None if is_noise else data, **self._options)
        converted()
        reference = source_runner(source)
        candidate = (self._runner or default_runner())(converted)
        return converted, self._comparator.run([reference, candidate], data, **self._run_options)
