"""ONNX Runtime on the CPU."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import onnxruntime

from trtkit.errors import RunError, brief
from trtkit.mapped import WEIGHTS_FILE, PackedModel, shedding
from trtkit.tensors import Array, Arrays

_FATAL_ONLY = 4  # it logs what it also raises


def open_session(model: PackedModel, *, brief_use: bool = False, in_order: bool = False) -> Any:
    """`brief_use` skips the optimisations and the threads that only pay over many runs.

    `in_order` runs the nodes as they are listed, where ONNX Runtime might leave a branch, and its tensors, for last.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # Spinning threads would take the cores from the segment or the runner that comes next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Its integer kernels would round and saturate otherwise than the model says.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.disable_double_qdq_remover", "1")
    if in_order:
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    if brief_use:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
    if model.weights is not None:
        options.add_external_initializers_from_files_in_memory([WEIGHTS_FILE], [model.weights], [model.weights.size])
    try:
        with contextlib.nullcontext() if model.weights is None else shedding():
            return onnxruntime.InferenceSession(model.content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        raise RunError(f"ONNX Runtime {onnxruntime.__version__} cannot load the model: {brief(error)}") from error


class Session:
    """A model that takes and gives arrays by its own names."""

    def __init__(self, model: PackedModel, **options: bool) -> None:
        self._session = open_session(model, **options)
        self._weights = model.weights  # ONNX Runtime may go on reading them
        self._outputs = [value.name for value in self._session.get_outputs()]
        self._text_inputs = [value.name for value in self._session.get_inputs() if value.type == "tensor(string)"]

    def run(self, feed: Arrays) -> Arrays:
        try:
            if self._text_inputs:
                feed = feed | {name: _decoded(feed[name]) for name in self._text_inputs}
            return dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
        except Exception as error:
            shapes = {name: np.shape(array) for name, array in feed.items() if isinstance(array, np.ndarray)}
            raise RunError(f"ONNX Runtime failed on inputs of shapes {shapes}: {brief(error)}") from error


def _decoded(text: Array) -> Array:
    """Given bytes, ONNX Runtime would pass on their `repr`."""
    items = [item.decode() if isinstance(item, bytes) else item for item in text.flat]
    return np.array(items, dtype=object).reshape(text.shape)
