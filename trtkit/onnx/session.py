"""ONNX Runtime on the CPU."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnxruntime

from trtkit.errors import RunError, brief
from trtkit.mapped import WEIGHTS_FILE, PackedModel, shedding
from trtkit.tensors import Array, Arrays, is_foreign

_FOREIGN_TYPES = ("tensor(bfloat16", "tensor(float8")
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
        self._foreign_inputs = _foreign(self._session.get_inputs())
        self._gives_foreign = bool(_foreign(self._session.get_outputs()))

    def run(self, feed: Arrays) -> Arrays:
        try:
            if self._text_inputs:
                feed = feed | {name: _decoded(feed[name]) for name in self._text_inputs}
            return dict(zip(self._outputs, self._results(feed), strict=True))
        except Exception as error:
            shapes = {name: np.shape(array) for name, array in feed.items() if isinstance(array, np.ndarray)}
            raise RunError(f"ONNX Runtime failed on inputs of shapes {shapes}: {brief(error)}") from error

    def _results(self, feed: Arrays) -> list[Array]:
        if self._gives_foreign:
            values = {name: _as_value(array) for name, array in feed.items()}
            return list(map(_as_array, self._session.run_with_ort_values(self._outputs, values)))
        if self._foreign_inputs:
            feed = feed | {name: _as_value(feed[name]) for name in self._foreign_inputs}
        return self._session.run(self._outputs, feed)


def _foreign(ends: Iterable[Any]) -> list[str]:
    """Those of a type that NumPy has only through ml_dtypes. ONNX Runtime passes them only as `OrtValue`s."""
    return [value.name for value in ends if value.type.startswith(_FOREIGN_TYPES)]


def _as_value(array: Array) -> Any:
    from onnx import helper  # slow to import, and a saved graph runs without it

    array = np.asarray(array, order="C")
    if not is_foreign(array.dtype):
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    onnx_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(f"u{array.itemsize}"), onnx_type)


def _as_array(value: Any) -> Array:
    """A copy, since an output that no node computes lies in the feed's memory."""
    from onnx import helper

    if not value.data_type().startswith(_FOREIGN_TYPES):
        return value.numpy().copy()
    array = np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def _decoded(text: Array) -> Array:
    """Given bytes, ONNX Runtime would pass on their `repr`."""
    items = [item.decode() if isinstance(item, bytes) else item for item in text.flat]
    return np.array(items, dtype=object).reshape(text.shape)
