"""The model that Triton's Python back end runs. Exported repositories import it from here, so it cannot move."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as backend  # type: ignore[import-not-found]

from trtkit.errors import FeedError, RunError, ShapeError, TrtkitError
from trtkit.graph.trt_graph import TrtGraph
from trtkit.loaders.graph import LoadTrtGraph
from trtkit.runners.converted import CpuRunner, TrtRunner
from trtkit.serving.batches import Answer, run_apart, run_joined
from trtkit.serving.config import CONFIG, asks_for_cpu, data_type
from trtkit.serving.exchange import passes_strings, to_array, to_tensor
from trtkit.serving.layout import GRAPH, plugins_in
from trtkit.tensors import Arrays
from trtkit.trt.library import find_tensorrt
from trtkit.trt.plugins import load_plugins


class TritonPythonModel:
    """One instance of a model. Triton gives each its own process."""

    def initialize(self, args: dict[str, str]) -> None:
        model, config = Path(args["model_repository"]), json.loads(args["model_config"])
        on_cpu = args["model_instance_kind"] == "CPU"
        if on_cpu:
            _check_cpu_is_wanted(model)
        version = model / args["model_version"]
        if plugins := plugins_in(version):
            load_plugins(find_tensorrt(), [str(library.absolute()) for library in plugins])
        graph = LoadTrtGraph(version / GRAPH)()
        _check_ends(graph, config)
        self._inputs = graph.inputs
        self._run = run_joined if config["max_batch_size"] else run_apart
        runner = CpuRunner(graph) if on_cpu else TrtRunner(graph, device=int(args["model_instance_device_id"]))
        self._cleanup = contextlib.ExitStack()
        self._runner = self._cleanup.enter_context(runner)

    def execute(self, requests: list[Any]) -> list[Any]:
        answers = self._run(self._runner.infer, [self._feed(request) for request in requests])
        return [_response(request, answer) for request, answer in zip(requests, answers, strict=True)]

    def finalize(self) -> None:
        self._cleanup.close()

    def _feed(self, request: Any) -> Arrays:
        feed = {}
        for tensor in request.inputs():
            spec = self._inputs[tensor.name()]
            array = to_array(tensor, spec.dtype)
            feed[tensor.name()] = array.reshape(()) if spec.shape == () and array.size == 1 else array
        return feed


def _response(request: Any, answer: Answer) -> Any:
    try:
        if isinstance(answer, Exception):
            raise answer
        names = request.requested_output_names()
        return backend.InferenceResponse([to_tensor(n, np.atleast_1d(a)) for n, a in answer.items() if n in names])
    except Exception as error:
        failure = backend.TritonError
        code = failure.INVALID_ARG if isinstance(error, FeedError | ShapeError) else failure.INTERNAL
        return backend.InferenceResponse(
            [], failure(str(error) if isinstance(error, TrtkitError) else repr(error), code)
        )


def _check_cpu_is_wanted(model: Path) -> None:
    """The config that Triton passes on no longer shows whether it chose the CPU itself."""
    configs = [*model.glob(CONFIG), *model.glob("configs/*.pbtxt")]
    if not any(asks_for_cpu(config.read_text("utf-8", errors="replace")) for config in configs):
        raise RunError(
            f"Triton found no GPU for {model.name!r} and put it on the CPU, where no engine runs. Give it a GPU, or "
            f"to serve with CpuRunner, state instance_group {{ kind: KIND_CPU }} in {CONFIG}."
        )


def _check_ends(graph: TrtGraph, config: dict[str, Any]) -> None:
    """All versions share the config, and it may have been edited. It may leave outputs out."""
    for side, specs in (("input", graph.inputs), ("output", graph.outputs)):
        stated = {entry["name"]: entry["data_type"] for entry in config[side]}
        actual = {name: data_type(name, spec) for name, spec in specs.items()}
        if not (stated == actual if side == "input" else stated.items() <= actual.items()):
            raise RunError(
                f"{CONFIG} states the {side}s {stated}, but this version has {actual}. "
                "The file exported.pbtxt in the version's folder has the config that suits it."
            )
        if "TYPE_STRING" in stated.values() and not passes_strings():
            raise RunError(
                f"This Triton's Python back end garbles strings under NumPy {np.__version__}, and the model has an "
                f"{side} of strings. Use a Triton later than 2.51 (container 24.10)."
            )
