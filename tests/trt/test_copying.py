"""The parts of moving tensors that need no GPU."""

import contextlib
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from trtkit import dlpack
from trtkit.trt.copiers import Copiers, Piece, split
from trtkit.trt.gpu_array import Holder
from trtkit.trt.host_pool import HostPool

CPU = (dlpack.CPU, 0)


@st.composite
def views(draw):
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, max_side=6))
    array = np.arange(np.prod(shape, dtype=int)).astype(draw(st.sampled_from(["u1", "f2", "i4", "i8", "?"])))
    array = array.reshape(shape).transpose(draw(st.permutations(range(len(shape)))))
    return array[(*(slice(None, None, draw(st.sampled_from([1, 2, -1]))) for _ in shape), ...)]


@given(views(), st.integers(8, 100))
def test_pieces_cover_an_array_at_their_offsets(source, size):
    target = np.zeros(source.shape, source.dtype)
    pieces = split(Piece(target, source, 7), size)
    assert b"".join(piece.source.tobytes() for piece in pieces) == source.tobytes()
    assert [piece.offset - 7 for piece in pieces] == [piece.target.ctypes.data - target.ctypes.data for piece in pieces]
    assert all(piece.target.flags.c_contiguous and piece.target.nbytes < 2 * size for piece in pieces)


def test_a_large_copy_is_whole_and_a_failure_in_any_thread_is_raised():
    def fail(piece):
        raise OverflowError

    copiers, source = Copiers(contextlib.nullcontext()), np.arange(6_000_000).reshape(2000, 3000).T
    target = np.zeros(source.shape, source.dtype)
    with pytest.raises(OverflowError):
        copiers.copy([Piece(target, source)], fail)
    copiers.copy([Piece(target, source)])
    copiers.close()
    assert np.array_equal(target, source)


@given(views())
def test_a_capsule_is_read_as_numpy_wrote_it_and_written_as_numpy_reads_it(array):
    class Written:
        def __dlpack__(self, **_):
            return dlpack.write(tensor, CPU, array)

    tensor = dlpack.read(array.__dlpack__())
    assert (tensor.address, tensor.dtype, tensor.shape) == (array.ctypes.data, array.dtype, array.shape)
    np.testing.assert_array_equal(np.from_dlpack(Written()), array, strict=True)


def test_a_capsule_holds_its_memory_and_knows_bfloat16():
    holder, tensor = Holder(), dlpack.Tensor(256, np.dtype(ml_dtypes.bfloat16), (2, 3), (2, 4))
    capsule, alive = dlpack.write(tensor, (dlpack.CUDA, 3), holder), weakref.ref(holder)
    del holder
    gc.collect()
    assert dlpack.read(capsule) == tensor
    assert alive() is not None
    del capsule
    assert alive() is None


def test_host_memory_is_reused_only_once_every_view_of_it_is_gone():
    pool, shape, dtype = HostPool(), (5000, 1000), np.dtype(np.float32)
    row = (first := pool.empty(shape, dtype))[7:][0]
    address = first.ctypes.data
    del first
    assert (second := pool.empty(shape, dtype)).ctypes.data != address
    del row
    assert pool.empty((4500, 1000), dtype).ctypes.data == address
    assert (second.shape, second.dtype, second.flags.writeable) == (shape, dtype, True)
