"""Copy a tensor of any layout within a GPU."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any

from trtkit.trt.cuda import Gpu, call, driver, setup_lock
from trtkit.trt.gpu_array import GpuArray

_MOST_AXES = 9  # TensorRT's eight, and the words of one element
_BLOCK, _MOST_BLOCKS = 256, 1 << 16
# CUDA's own copies know only two strides, and none that is zero or negative. The driver compiles this for the card.
# Word i of the target is the source's at sum(digit * stride), with i's digits taken from the innermost axis outwards.
_KERNEL = """
.version 6.4
.target sm_75
.address_size 64
.visible .entry pack(.param .u64 target, .param .u64 source, .param .u64 words, .param .align 8 .b8 axes[AXES_BYTES]) {
    .reg .u64 to, from, count, index, step, rest, at, axis, size, stride, digit, place;
    .reg .u32 block, width, thread;
    .reg .b64 word;
    .reg .pred done;
    ld.param.u64 to, [target];  ld.param.u64 from, [source];  ld.param.u64 count, [words];
    mov.u32 block, %ctaid.x;  mov.u32 width, %ntid.x;  mov.u32 thread, %tid.x;
    cvt.u64.u32 index, thread;  mad.wide.u32 index, block, width, index;
    mov.u32 block, %nctaid.x;  mul.wide.u32 step, block, width;
NEXT_WORD:
    setp.ge.u64 done, index, count;  @done ret;
    mov.u64 rest, index;  mov.u64 at, from;  mov.u64 axis, axes;
NEXT_AXIS:
    ld.param.u64 size, [axis];  ld.param.u64 stride, [axis+8];  add.u64 axis, axis, 16;
    rem.u64 digit, rest, size;  div.u64 rest, rest, size;  mad.lo.u64 at, digit, stride, at;
    setp.eq.u64 done, rest, 0;  @!done bra NEXT_AXIS;
    mad.lo.u64 place, index, WORD_BYTES, to;
    ld.bWORD_BITS word, [at];  st.bWORD_BITS [place], word;
    add.u64 index, index, step;  bra NEXT_WORD;
}
"""


def copy_on_device(target: int, source: GpuArray, stream: Any) -> None:
    """The target is row-major, with no gaps."""
    if source.strides is None:
        if size := source.nbytes:
            call(driver.cuMemcpyDtoDAsync, target, source.address, size, stream)
        return
    word = math.gcd(source.dtype.itemsize, source.address, *source.strides)
    axes = [(source.dtype.itemsize // word, word), *zip(source.shape[::-1], source.strides[::-1], strict=True)]
    table = (ctypes.c_int64 * (2 * _MOST_AXES))(*(number for axis in axes if axis[0] > 1 for number in axis))
    words = source.nbytes // word
    arguments = [ctypes.c_uint64(target), ctypes.c_uint64(source.address), ctypes.c_uint64(words), table]
    addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    grid, block = (min(-(-words // _BLOCK), _MOST_BLOCKS), 1, 1), (_BLOCK, 1, 1)
    call(driver.cuLaunchKernel, _kernel(source.gpu, word), *grid, *block, 0, stream, ctypes.addressof(addresses), 0)


def kernel_source(word: int) -> str:
    """For words of this many bytes."""
    source = _KERNEL.replace("AXES_BYTES", str(16 * _MOST_AXES))
    return source.replace("WORD_BYTES", str(word)).replace("WORD_BITS", str(8 * word))


@functools.cache
def _kernel(gpu: Gpu, word: int) -> Any:
    with gpu, setup_lock:
        module = call(driver.cuModuleLoadData, kernel_source(word).encode() + b"\0")
        return call(driver.cuModuleGetFunction, module, b"pack")
