"""Give a network's first convolution more channels, since tensor cores waste most of their work on three.

A convolution of stride 2 equals one of stride 1 over the image's 2x2 blocks stacked as channels.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtkit.onnx.editing import add_constant, constant_of, insert_before, is_op, static_shape

_MOST_CHANNELS = 4
_SMALLEST_KERNEL = 5  # below this the zeros that pad the kernel outweigh the gain


def stack_stem_pixels(conv: ir.Node) -> None:
    if not is_op(conv, "Conv") or conv.graph is None or (image := conv.inputs[0]) is None:
        return
    weights, before, after = constant_of(conv.inputs[1]), static_shape(image), static_shape(conv.outputs[0])
    attributes = conv.attributes
    if (
        weights is None
        or before is None
        or after is None
        or list(attributes.get_ints("strides", ())) != [2, 2]
        or set(attributes.get_ints("dilations", (1,))) != {1}
        or attributes.get_int("group", 1) != 1
        or attributes.get_string("auto_pad", "NOTSET") not in ("NOTSET", "VALID")
        or before[1] > _MOST_CHANNELS
        or min(weights.shape[2:]) < _SMALLEST_KERNEL
        or before[2] % 2
        or before[3] % 2
    ):
        return

    # Zeros around the kernel make it start and end on the edge of a block.
    starts = np.array(attributes.get_ints("pads", (0, 0))[:2])
    margins = [(start % 2, (start + size) % 2) for start, size in zip(starts, weights.shape[2:], strict=True)]
    weights = np.pad(weights, [(0, 0), (0, 0), *margins])
    kernel, starts = np.array(weights.shape[2:]) // 2, (starts + 1) // 2
    ends = np.array(after[2:]) + kernel - 1 - starts - np.array(before[2:]) // 2
    if ends.min() < 0:
        return
    blocks = weights.reshape(len(weights), before[1], kernel[0], 2, kernel[1], 2).transpose(0, 3, 5, 1, 2, 4)

    stacked = insert_before(conv, "SpaceToDepth", [image], image.dtype, blocksize=2)
    stacked.shape = ir.Shape([before[0], before[1] * 4, before[2] // 2, before[3] // 2])
    conv.replace_input_with(0, stacked)
    conv.replace_input_with(
        1, add_constant(conv.graph, blocks.reshape(len(blocks), -1, *kernel), f"{conv.name}/weights")
    )
    attributes.pop("auto_pad", None)
    for name, sizes in {"strides": [1, 1], "kernel_shape": kernel, "pads": [*starts, *ends]}.items():
        attributes[name] = ir.AttrInt64s(name, list(map(int, sizes)))
