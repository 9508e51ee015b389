"""Feeds from NumPy's files. Nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.lib.format import open_memmap
from numpy.lib.npyio import NpzFile

from trtkit.data.folders import unreadable
from trtkit.data.inputs import Inputs, Planned, only_input
from trtkit.errors import FeedError
from trtkit.shape_plans import envelope
from trtkit.tensors import Array, Arrays, TensorSpec, by_public_name

_NAME_THEM = "Save the arrays by input name, with numpy.savez(path, **feed)"


def read_npz(file: str, inputs: Inputs, planned: Planned) -> Iterator[Arrays]:
    with reading(file, "numpy.savez"), NpzFile(file, allow_pickle=False) as archive:  # type: ignore[arg-type]
        arrays = {name: np.asarray(array) for name, array in archive.items()}
    if list(arrays) == ["arr_0"] and inputs and "arr_0" not in inputs:  # saved with no name
        arrays = {only_input(inputs, "Its array", _NAME_THEM): arrays["arr_0"]}
    arrays = by_public_name(arrays, "The file", FeedError)
    yield {name: _restored(name, array, inputs.get(name)) for name, array in arrays.items()}


def read_npy(file: str, inputs: Inputs, planned: Planned) -> Iterator[Arrays]:
    name, batches, rest = _open_npy(file, inputs, planned)
    for part in itertools.chain((batches[index, ...] for index in range(len(batches))), rest):
        yield {name: _restored(name, np.array(part, order="C"), inputs[name])}


def count_npy(file: str, inputs: Inputs, planned: Planned) -> int:
    _, batches, rest = _open_npy(file, inputs, planned)
    return len(batches) + len(rest)


def _open_npy(file: str, inputs: Inputs, planned: Planned) -> tuple[str, Array, list[Array]]:
    """The input's name, its feeds as a memory-mapped stack, and a last, smaller batch if there is one."""
    name = only_input(inputs, "A .npy file", _NAME_THEM)
    with reading(file, "numpy.save"):
        array = np.asarray(open_memmap(file, mode="r"))
    plan = envelope(planned[name]) if planned.get(name) else None
    shape = plan.fixed if plan and inputs[name].shape is None else inputs[name].shape
    if shape is not None and array.ndim == len(shape) + 1:
        return name, array, []
    if shape and array.ndim == len(shape):
        least, most = (shape[0], shape[0]) if shape[0] or not plan else (plan.min[0], plan.max[0])
        if least is not None and most and len(array) > most:
            whole, left = divmod(len(array), most)
            if not left or left >= least:
                batches = array[: whole * most].reshape(whole, most, *array.shape[1:])
                return name, batches, [array[-left:]] if left else []
    return name, array[None], []


@contextlib.contextmanager
def reading(file: str, writer: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have errors of their own
        if "object" in str(error).lower() and isinstance(error, ValueError):
            cause = "it holds Python objects, and unpickling them could run any code"
            raise unreadable(file, cause, "Save plain arrays; for text, use array.astype(str)") from error
        raise unreadable(file, error, f"It may be damaged or another kind of file; write it with {writer}") from error


def _restored(name: str, array: Array, spec: TensorSpec | None) -> Array:
    """NumPy saves bfloat16 and its kin as raw bytes, and keeps the byte order of the machine that wrote them."""
    if array.dtype.type is not np.void or array.dtype.names:
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if spec is None or spec.dtype.kind != "V" or spec.dtype.itemsize != array.itemsize:
        raise FeedError(
            f"{name!r} holds raw {8 * array.itemsize}-bit values, as NumPy saves bfloat16 and 8-bit floats, but no "
            "input of that name has such a type. Convert the array to the input's dtype before saving it."
        )
    return array.view(spec.dtype)
