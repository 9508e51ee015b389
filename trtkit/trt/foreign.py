"""Take the GPU tensors of other libraries."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtkit import dlpack
from trtkit.errors import FeedError, brief
from trtkit.feeds import as_array
from trtkit.optional import is_instance
from trtkit.tensors import Array
from trtkit.trt.cuda import Gpu, driver
from trtkit.trt.gpu_array import GpuArray, Holder

_DEFAULT_STREAM = 1  # as `__cuda_array_interface__` and CUDA both number it


def as_tensor(gpu: Gpu, name: str, value: Any) -> Array | GpuArray:
    """A tensor on the GPU stays there; anything else becomes a NumPy array."""
    try:
        if isinstance(value, GpuArray):
            _check_device(gpu, name, value.gpu.ordinal)
            value.wait_for_others()
            return value
        if is_instance(value, "tensorflow", "Tensor"):  # it cannot order its work on another's stream
            return as_array(name, value)
        if hasattr(value, "__dlpack_device__"):
            kind, ordinal = value.__dlpack_device__()
            if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED):
                _check_device(gpu, name, ordinal)
                return _from_dlpack(gpu, value)
        elif hasattr(value, "__cuda_array_interface__"):
            array = _from_interface(gpu, value)
            _check_device(gpu, name, _ordinal_of(array))
            return array
    except (BufferError, RuntimeError, TypeError, KeyError) as error:
        raise FeedError(f"Input {name!r} is a GPU tensor that cannot be shared: {brief(error)}") from error
    return as_array(name, value)


def _check_device(gpu: Gpu, name: str, ordinal: int) -> None:
    if ordinal != gpu.ordinal:
        raise FeedError(
            f"Input {name!r} is on GPU {ordinal}, but the runner is on GPU {gpu.ordinal}. "
            f"Move the tensor, or use TrtRunner(graph, device={ordinal})."
        )


def _from_dlpack(gpu: Gpu, value: Any) -> GpuArray:
    """Its library makes our stream wait for the one that it is working on, on the current GPU."""
    with gpu:
        if is_instance(value, "torch", "Tensor"):
            value = value.resolve_neg()  # a view such as `x.conj().imag` keeps its sign in a flag that DLPack lacks
        capsule = value.__dlpack__(stream=(stream := int(gpu.handover)))
    address, dtype, shape, strides = dlpack.read(capsule)
    return GpuArray(gpu, address, dtype, shape, Holder(capsule), strides, stream)


def _from_interface(gpu: Gpu, value: Any) -> GpuArray:
    with gpu:
        interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("it has a mask. Fill in the masked values.")
    strides, stream = interface.get("strides"), interface.get("stream") or _DEFAULT_STREAM
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    return GpuArray(gpu, interface["data"][0], dtype, shape, Holder(value), strides and tuple(strides), stream)


def _ordinal_of(array: GpuArray) -> int:
    if not array.nbytes:
        return array.gpu.ordinal
    with array.gpu:
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = driver.cuPointerGetAttribute(attribute, array.address)
    if status:
        raise TypeError("CUDA does not know its address. Keep the tensor's owner alive.")
    return ordinal
