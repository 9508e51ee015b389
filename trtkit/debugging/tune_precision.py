"""The loader that searches for the lowest precision that passes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trtkit.compare.comparator import Validators, as_comparator
from trtkit.data import Data
from trtkit.debugging.converting import check_options, options_of
from trtkit.errors import OptionError
from trtkit.graph.trt_graph import TrtGraph
from trtkit.loaders.base import Loader
from trtkit.loaders.conversion import CreateTrtGraph
from trtkit.loaders.onnx import check_model_source, resolve_model
from trtkit.runners.choice import MakeRunner, check_runner


@dataclass(frozen=True, eq=False, repr=False, init=False)
class TunePrecision(Loader[TrtGraph]):
    """A model in `precision`, with the fewest nodes raised above it that let it pass against its source on `data`.

    Args:
        model: As for `CreateTrtGraph`.
        data: Real feeds, as for `Comparator.run`. The result passes on each.
        validators: As for `Comparator`, or a `Comparator`.
        runner: Confirms and times the result; by default `TrtRunner`, if there is a GPU.
        options: Those of `CreateTrtGraph`.
    """

    conversion: CreateTrtGraph
    validators: Validators
    runner: MakeRunner | None

    def __init__(
        self,
        model: Any,
        data: Data,
        validators: Validators = None,
        precision: str = "FP16",
        *,
        runner: MakeRunner | None = None,
        **options: Any,
    ) -> None:
        check_model_source(model, "TunePrecision")
        check_runner(runner)
        if data is None:
            raise OptionError("TunePrecision needs feeds to judge on. Pass real ones, or DataLoader() for noise.")
        conversion = check_options(model, data, options | {"precision": precision})
        self._set(conversion=conversion, validators=as_comparator(validators), runner=runner)

    @property
    def trials(self) -> int:
        """How many forms of the model were tried. It runs the search, if that has not been done."""
        self()
        return vars(self)["_trials"]

    def _load(self) -> TrtGraph:
        from trtkit.debugging.tuning import tune

        source, options = resolve_model(self.conversion.model, "TunePrecision"), options_of(self.conversion)
        graph, trials = tune(source, options, as_comparator(self.validators), self.runner)
        self._set(_trials=trials)
        return graph
