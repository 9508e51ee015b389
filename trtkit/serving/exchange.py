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
_UNUSED, _USED = b"dltensor", b"used_dltensor"  # a capsule's names
_capsule_call = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_content, _rename = (_capsule_call((f"PyCapsule_{name}", ctypes.pythonapi)) for name in ("GetPointer", "SetName"))


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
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
        _described(capsule).type_code = _DL_UINT
    return np.from_dlpack(_Offer(capsule)).view(dtype)


def to_tensor(name: str, array: Array) -> Any:
    if array.dtype.hasobject:
        return backend.Tensor(name, array)
    is_bfloat16 = array.dtype == _BFLOAT16
    array = np.require(array, requirements=("C", "W"))
    capsule = (array.view(np.uint16) if is_bfloat16 else array).__dlpack__()
    described = _described(capsule)
    described.strides = None  # which says C order; Triton rejects those that NumPy gives an empty array
    if is_bfloat16:
        described.type_code = _DL_BFLOAT
    tensor = backend.Tensor.from_dlpack(name, capsule)
    _rename(capsule, _USED)  # Triton misspells it, and NumPy would print an error for each array
    return tensor


def passes_strings() -> bool:
    """DLPack has none, so they depend on the back end's own conversion."""
    probe = np.arange(2, dtype=np.uint8)
    return np.array_equal(to_tensor("probe", probe).as_numpy(), probe)


def _described(capsule: Any) -> _DLTensor:
    return _DLTensor.from_address(_content(capsule, _UNUSED))
