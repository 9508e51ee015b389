"""Run a Python function as a model."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

from trtkit.errors import OptionError, RunError
from trtkit.feeds import as_arrays
from trtkit.runners.base import Activation, Runner
from trtkit.tensors import Arrays, TensorSpec, by_public_name


class FunctionRunner(Runner):
    """Wraps `function(feed) -> outputs`, each a dict of arrays. The function only ever sees copies.

    Args:
        inputs: A `TensorSpec` by name, to have feeds checked and made up. Without it any feed passes.

    `outputs` describes the last result, and is empty before the first.
    """

    def __init__(
        self,
        function: Callable[[Arrays], Mapping[str, Any]],
        *,
        inputs: Mapping[str, TensorSpec] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if not callable(function):
            raise OptionError(f"FunctionRunner takes a function of a feed, not {type(function).__name__}.")
        self._function = function
        self._inputs = by_public_name(inputs or {}, "inputs")
        if not all(isinstance(spec, TensorSpec) for spec in self._inputs.values()):
            raise OptionError("inputs must give a TensorSpec(dtype, shape) for each name.")

    def _activate(self, cleanup: contextlib.ExitStack) -> Activation:
        specs: dict[str, TensorSpec] = {}

        def run(feed: Arrays) -> Arrays:
            result = self._function({name: array.copy() for name, array in feed.items()})
            arrays = as_arrays(result, f"The result of {self.name}", RunError)
            outputs = {name: array.copy() for name, array in arrays.items()}
            specs.update({name: TensorSpec(array.dtype, array.shape) for name, array in outputs.items()})
            return outputs

        check = None if self._inputs else functools.partial(as_arrays, what="A feed")
        return Activation(self._inputs, specs, run, check=check)
