"""Read and write DLPack capsules, by which libraries share tensors."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from trtkit.tensors import Array, Shape, as_dtype

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
_UNUSED, _USED = b"dltensor", b"used_dltensor"  # a capsule's names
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


_capsule_call = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_content, _rename = (_capsule_call((f"PyCapsule_{name}", ctypes.pythonapi)) for name in ("GetPointer", "SetName"))


def read(capsule: Any) -> Tensor:
    """The capsule is not consumed: it holds the memory for as long as it lives."""
    tensor = _described(capsule)
    if (kind := _KINDS.get(tensor.code)) is None or tensor.lanes != 1 or tensor.bits % 8:
        raise TypeError(f"its type, DLPack's code {tensor.code} with {tensor.bits} bits, is none that an engine takes")
    dtype = as_dtype(kind if kind == "bool" else f"{kind}{tensor.bits}")
    strides = tuple([step * dtype.itemsize for step in tensor.strides[: tensor.ndim]]) if tensor.strides else None
    return Tensor(tensor.data + tensor.byte_offset, dtype, tuple(tensor.shape[: tensor.ndim]), strides)


def write(tensor: Tensor, device: tuple[int, int], holder: object) -> Any:
    """NumPy makes the capsule, of an array that nobody reads, because its deleter is safe in any thread."""
    written = _described(capsule := as_numpy(tensor, holder).__dlpack__())
    written.device_type, written.device_id = device
    written.code = _CODES[tensor.dtype.name.rstrip("0123456789")]
    return capsule


def as_numpy(tensor: Tensor, holder: object) -> Array:
    """Its elements as unsigned integers, with no copy. Only a tensor on the host may be read."""
    layout = {"shape": tensor.shape, "strides": tensor.strides, "typestr": f"<u{tensor.dtype.itemsize}"}
    source = SimpleNamespace(__array_interface__=layout | {"data": (tensor.address, False), "version": 3}, of=holder)
    return np.asarray(source)


def drop_strides(capsule: Any) -> None:
    """Which says that the tensor is row-major."""
    _described(capsule).strides = None


def mark_used(capsule: Any) -> None:
    _rename(capsule, _USED)


def _described(capsule: Any) -> _DLTensor:
    return _DLTensor.from_address(_content(capsule, _UNUSED))
