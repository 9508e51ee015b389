"""Arrays to and from the tensors of Triton's Python back end. It imports only inside that back end.

Numbers pass through DLPack: the back end's own conversion lacks bfloat16, and up to Triton 2.51 it silently garbles
every array under NumPy 2.
"""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import triton_python_backend_utils as backend  # type: ignore[import-not-found]

from trtkit.tensors import Array

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_DL_CPU, _DL_UINT, _DL_BFLOAT = 1, 1, 4
_TYPE_CODE_OFFSET = 20  # in a DLTensor, after `data`, `device` and `ndim`
_content = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Offer(NamedTuple):
    """NumPy takes no bare capsule."""

    capsule: Any

    def __dlpack__(self, **_: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DL_CPU, 0


def to_array(tensor: Any, dtype: np.dtype[Any]) -> Array:
    """Valid as long as the request is."""
    if 0 in tensor.shape():
        return np.empty(tensor.shape(), dtype)
    if dtype.hasobject:
        return tensor.as_numpy()
    capsule = tensor.to_dlpack()
    if dtype == _BFLOAT16:
        _set_type_code(capsule, _DL_UINT)
    return np.from_dlpack(_Offer(capsule)).view(dtype)


def to_tensor(name: str, array: Array) -> Any:
    if array.dtype.hasobject:
        return backend.Tensor(name, array)
    is_bfloat16 = array.dtype == _BFLOAT16
    array = np.require(array, requirements=("C", "W"))
    capsule = (array.view(np.uint16) if is_bfloat16 else array).__dlpack__()
    if is_bfloat16:
        _set_type_code(capsule, _DL_BFLOAT)
    return backend.Tensor.from_dlpack(name, capsule)


def passes_strings() -> bool:
    """DLPack has none, so they depend on the back end's own conversion."""
    probe = np.arange(2, dtype=np.uint8)
    return np.array_equal(to_tensor("probe", probe).as_numpy(), probe)


def _set_type_code(capsule: Any, code: int) -> None:
    ctypes.c_uint8.from_address(_content(capsule, b"dltensor") + _TYPE_CODE_OFFSET).value = code
