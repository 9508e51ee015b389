"""Run a model on TensorFlow."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from trtkit.errors import NoGpuError, RunError, brief
from trtkit.loaders.tf import check_tf_source, resolve_tf, with_tf_loader
from trtkit.runners.base import Activation, Runner
from trtkit.tensors import Arrays


class TfRunner(Runner):
    """Runs a frozen graph on TensorFlow: on the CPU, so that the GPU's memory stays free, unless `gpu=True`."""

    def __init__(self, graph: Any, *, gpu: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        check_tf_source(graph, "TfRunner")
        self._source, self._gpu = graph, gpu

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_source": with_tf_loader(self._source)}  # which can travel frozen

    def _activate(self, cleanup: contextlib.ExitStack) -> Activation:
        from trtkit.tf.runtime import open_graph, tf

        graph = resolve_tf(self._source, "TfRunner")
        fetched = graph.output_tensors.values()
        running, fetches = open_graph(graph.graph_def, fetched, graph.initializers, cleanup, gpu=self._gpu)
        if self._gpu and not any(device.device_type == "GPU" for device in running.list_devices()):
            raise NoGpuError("TfRunner was asked for the GPU, but TensorFlow sees none. Leave gpu=True out.")

        def run(feed: Arrays) -> Arrays:
            try:
                fed = {tensor: feed[name] for name, tensor in graph.input_tensors.items()}
                results = running.run(fetches, fed)
            except tf.errors.OpError as error:
                raise RunError(f"TensorFlow failed: {brief(error.message)}") from error
            # A result may share memory with the feed, a constant or another result.
            return {
                name: np.array(value, spec.dtype)
                for (name, spec), value in zip(graph.outputs.items(), results, strict=True)
            }

        types = {node.attr["T"].type for node in graph.graph_def.node if "T" in node.attr}
        precision = "FP16" if tf.float16.as_datatype_enum in types else "TF32" if self._gpu else "FP32"
        return Activation(graph.inputs, graph.outputs, run, precision)
