"""Arrays to and from the tensors of Triton's Python back end. It imports only inside that back end.

Numbers pass through DLPack: the back end's own conversion lacks bfloat16, and up to Triton 2.51 it silently garbles
every array under NumPy 2.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import triton_python_backend_utils as backend  # type: ignore[import-not-found]

from trtkit import dlpack
from trtkit.tensors import Array


def to_array(tensor: Any, dtype: np.dtype[Any]) -> Array:
    """Valid as long as the request is."""
    if 0 in tensor.shape():
        return np.empty(tensor.shape(), dtype)
    if dtype.hasobject:
        return tensor.as_numpy()
    capsule = tensor.to_dlpack()
    return dlpack.as_numpy(dlpack.read(capsule), capsule).view(dtype)


def to_tensor(name: str, array: Array) -> Any:
    if array.dtype.hasobject:
        return backend.Tensor(name, array)
    array = np.require(array, requirements=("C", "W"))
    capsule = dlpack.write(dlpack.Tensor(array.ctypes.data, array.dtype, array.shape, None), (dlpack.CPU, 0), array)
    dlpack.drop_strides(capsule)  # Triton rejects those that NumPy gives an empty array
    tensor = backend.Tensor.from_dlpack(name, capsule)
    dlpack.mark_used(capsule)  # Triton misspells the mark, and NumPy would print an error for each array
    return tensor


def passes_strings() -> bool:
    """DLPack has none, so they depend on the back end's own conversion."""
    probe = np.arange(2, dtype=np.uint8)
    return np.array_equal(to_tensor("probe", probe).as_numpy(), probe)
