"""Read and write DLPack capsules, by which libraries share tensors."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from trtkit.tensors import Shape, as_dtype

CUDA, CUDA_MANAGED = 2, 13
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_CODES = {kind: code for code, kind in _KINDS.items()}


class Tensor(NamedTuple):
    address: int
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape | None  # in bytes


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_content = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read(capsule: Any) -> Tensor:
    """The capsule is not consumed: it holds the memory for as long as it lives."""
    tensor = _DLTensor.from_address(_content(capsule, b"dltensor"))
    if (kind := _KINDS.get(tensor.code)) is None or tensor.lanes != 1 or tensor.bits % 8:
        raise TypeError(f"its type, DLPack's code {tensor.code} with {tensor.bits} bits, is none that an engine takes")
    dtype = as_dtype(kind if kind == "bool" else f"{kind}{tensor.bits}")
    strides = tuple([step * dtype.itemsize for step in tensor.strides[: tensor.ndim]]) if tensor.strides else None
    return Tensor(tensor.data + tensor.byte_offset, dtype, tuple(tensor.shape[: tensor.ndim]), strides)


def write(tensor: Tensor, device: tuple[int, int], holder: object) -> Any:
    """NumPy makes the capsule, of an array that nobody reads, because its deleter is safe in any thread."""
    layout = {"shape": tensor.shape, "strides": tensor.strides, "typestr": f"<u{tensor.dtype.itemsize}"}
    source = SimpleNamespace(__array_interface__=layout | {"data": (tensor.address, False), "version": 3}, of=holder)
    capsule = np.asarray(source).__dlpack__()
    written = _DLTensor.from_address(_content(capsule, b"dltensor"))
    written.device_type, written.device_id = device
    written.code = _CODES[tensor.dtype.name.rstrip("0123456789")]
    return capsule
