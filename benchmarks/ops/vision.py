"""Convolutions, pooling, normalisation and images."""

import numpy as np
import tensorflow as tf

from benchmarks.ops.case import case, grid, ints, sizes, values

PADDINGS = ["SAME", "VALID"]
LINES = sizes((2, 13, 4), (1, 10, 4), (3, 16, 4))
IMAGES = sizes((1, 9, 10, 4), (2, 12, 7, 4), (1, 8, 13, 4))
VOLUMES = sizes((1, 5, 6, 7, 2), (2, 6, 7, 5, 2))
NO_IMAGES = [values(1, 8, 8, 4), values(0, 8, 8, 4)]


def convolve(x, kernel, groups=1, **options):
    weights = values(*kernel, x.shape[-1] // groups, 4)
    return tf.nn.bias_add(tf.nn.convolution(x, weights, **options), values(4))


def padded_conv(x, pads, mode="CONSTANT", fill=0, padding="VALID", depthwise=False, stride=2):
    op = tf.nn.depthwise_conv2d if depthwise else tf.nn.conv2d
    return op(tf.pad(x, pads, mode, fill), values(3, 3, x.shape[-1] + sum(pads[3]), 2), [1, stride, stride, 1], padding)


def depthwise(x, multiplier, stride=1, kernel=3, **options):
    return tf.nn.depthwise_conv2d(x, values(kernel, kernel, 4, multiplier), [1, stride, stride, 1], **options)


def transposed(x, kernel, stride, padding, short=0):
    rank, shape = x.shape.rank - 2, tf.shape(x)
    extra = 0 if padding == "SAME" else kernel - 1
    size = [shape[0], *(shape[1 + axis] * stride + extra - short for axis in range(rank)), 3]
    weights = values(*[kernel] * rank, 3, x.shape[-1])
    return tf.nn.bias_add(tf.nn.conv_transpose(x, weights, tf.stack(size), stride, padding), values(3))


def atrous(x, rate, padding, op):
    weights = values(*[3] * (x.shape.rank - 2), x.shape[-1], 2)
    inner = {
        "conv": lambda x, _, padding: tf.nn.convolution(x, weights, padding=padding),
        "pool": lambda x, _, padding: tf.nn.max_pool(x, 2, 1, padding),
    }
    return tf.nn.with_space_to_batch(x, rate, padding, inner[op], [2 + (op == "conv")] * len(rate) + [1, 1])


def channels_first(x, op, stride, padding, layout="NCHW"):
    steps = [1, 1, stride, 1] if layout == "NCHW" else [1, stride, 1, 1]
    if op in (tf.nn.max_pool2d, tf.nn.avg_pool2d):
        return op(x, 3, steps, padding, layout)
    steps = [max(steps) if step_axis in "HW" else 1 for step_axis in layout]
    return op(x, values(3, 2, 4, 2), steps, padding, data_format=layout)


def through_channels_last(x, **options):
    return tf.transpose(channels_first(tf.transpose(x, [0, 2, 3, 1]), layout="NHWC", **options), [0, 3, 1, 2])


def conv_then(x, after):
    return after(tf.nn.conv2d(x, values(3, 3, 4, 4), 1, "SAME"))


def convolutions():
    for x in LINES:
        for options in grid(kernel=[(1,), (4,)], strides=[1, 2, 7], padding=PADDINGS):
            yield case(convolve, x, **options)
        for options in grid(rate=[[2], [3]], padding=PADDINGS, op=["conv"]):
            yield case(atrous, x, **options)
        for options in grid(kernel=[3], stride=[1, 2], padding=PADDINGS):
            yield case(transposed, x, **options)
    for x in IMAGES:
        for options in grid(kernel=[(1, 1), (3, 3), (2, 5)], strides=[1, 2, (3, 1), 5], padding=PADDINGS):
            yield case(convolve, x, **options)
        for options in grid(kernel=[(3, 2)], dilations=[2, (1, 3)], padding=PADDINGS, groups=[1, 2]):
            yield case(convolve, x, **options)
        for options in grid(strides=[1, 2], padding=["SAME", [[0, 0], [1, 2], [0, 3], [0, 0]]], dilations=[1, 2]):
            yield case(tf.nn.conv2d, x, filters=values(3, 3, 4, 2), **options)
        for options in grid(multiplier=[1, 2], stride=[1, 2, 5], padding=[*PADDINGS, [[0, 0], [1, 2], [0, 1], [0, 0]]]):
            yield case(depthwise, x, **options)
        for options in grid(multiplier=[2], dilations=[[2, 2], [1, 3]], padding=PADDINGS):
            yield case(depthwise, x, **options)
        for options in grid(kernel=[1, 2, 3, 4], stride=[2, 3], padding=PADDINGS, short=[0, 1]):
            yield case(transposed, x, **options)
        for options in grid(rate=[[2, 2], [3, 2]], padding=PADDINGS, op=["conv", "pool"]):
            yield case(atrous, x, **options)
        for padding in PADDINGS:
            yield case(tf.nn.atrous_conv2d, x, filters=values(3, 3, 4, 2), rate=2, padding=padding)
        spatial = [[0, 0], [0, 1], [2, 1], [0, 0]]
        for options in [{}, {"mode": "REFLECT"}, {"fill": 2}, {"padding": "SAME"}, {"depthwise": True}]:
            yield case(padded_conv, x, pads=spatial, **options)
        yield case(padded_conv, x, pads=[[0, 0], [1, 1], [1, 1], [1, 0]])
        yield case(padded_conv, x, pads=[[1, 0], [1, 1], [1, 1], [0, 0]])
    for x in VOLUMES:
        for options in grid(kernel=[(1, 2, 3)], strides=[1, (2, 1, 4)], padding=PADDINGS):
            yield case(convolve, x, **options)
        for options in grid(kernel=[3], stride=[2], padding=PADDINGS):
            yield case(transposed, x, **options)
    ops = [tf.nn.conv2d, tf.nn.depthwise_conv2d, tf.nn.max_pool2d, tf.nn.avg_pool2d]
    for x in sizes((1, 4, 7, 8), (2, 4, 10, 5)):
        for options in grid(op=ops, stride=[2, 4], padding=PADDINGS):
            yield case(channels_first, x, reference=through_channels_last, **options)
    for dtype in ("float16", "float64", "int32"):
        x, weights = values(1, 5, 5, 2, dtype=dtype), values(2, 2, 2, 2, dtype=dtype)
        yield case(tf.nn.conv2d, x, filters=weights, strides=1, padding="SAME")
    yield case(tf.nn.conv2d, IMAGES[0], values(3, 3, 4, 2), strides=2, padding="SAME")
    for options in grid(kernel=[(3, 3), (7, 7)], strides=[2], padding=PADDINGS):  # the first layer of a classifier
        yield case(convolve, np.tile(values(1, 8, 8, 3), (1, 16, 16, 1)), **options)
    yield case(convolve, NO_IMAGES, kernel=(3, 3), padding="SAME")


def layouts():
    """tf2onnx moves a convolution's change of layout past whatever follows."""
    afters = [
        lambda y: y + values(4),
        lambda y: y * values(1, 1, 1, 4),
        lambda y: y * values(6, 1),
        lambda y: y - values(6, 4),
        lambda y: values(4) - y,
        lambda y: y + tf.abs(y),
        lambda y: y / (values(4) + 3),
        lambda y: y * 2,
        lambda y: tf.maximum(y, values(4)),
        lambda y: tf.concat([y, -y], -1),
        lambda y: tf.concat([y, y], -3),
        lambda y: tf.split(y, 2, -1),
        lambda y: tf.split(y, [1, -1], 2),
        lambda y: tf.reduce_mean(y, [1, 2]),
        lambda y: tf.reduce_mean(y, [-3, -2], True),
        lambda y: tf.reduce_sum(y, -1),
        lambda y: tf.reduce_sum(y, 1, True),
        lambda y: tf.reduce_max(y, [-1, 1]),
        lambda y: tf.reduce_max(y),
        lambda y: tf.argmax(y, -1),
        lambda y: tf.argmax(y, 1),
        lambda y: tf.nn.softmax(y),
        lambda y: tf.nn.softmax(y, 1),
        lambda y: tf.nn.log_softmax(y),
        lambda y: y[:, 1:, ::2, -2:],
        lambda y: y[..., 0],
        lambda y: y[:, ::-1],
        lambda y: tf.pad(y, [[0, 0], [1, 0], [0, 2], [1, 3]]),
        lambda y: tf.tile(y, [1, 2, 1, 3]),
        lambda y: tf.squeeze(y[:, :1], 1),
        lambda y: tf.squeeze(y[:, :, :1], -2),
        lambda y: y[:, None],
        lambda y: y[..., None],
        lambda y: tf.shape(y),
        lambda y: tf.transpose(y, [0, 2, 1, 3]),
        lambda y: tf.reshape(y, [-1, 4]),
        lambda y: tf.nn.relu(y) - values(4) * tf.nn.relu(-y),
        lambda y: tf.clip_by_value(y, -1, 2),
        lambda y: tf.gather(y, [1, 0], axis=-1),
        lambda y: tf.nn.l2_normalize(y, -1),
        lambda y: [y, y * values(4)],
        lambda y: [y, tf.nn.bias_add(y, values(4))],
        lambda y: tf.nn.bias_add(tf.nn.bias_add(y, values(4)), values(4, seed=1)),
        lambda y: tf.maximum(y, 0.2 * y),
        lambda y: tf.maximum(y, 2 * y),
        lambda y: y * tf.cast(y > 1, tf.float32),
        lambda y: tf.reduce_mean(y, [1, 2], True) * y,
        lambda y: tf.nn.depth_to_space(y, 2),
        lambda y: tf.maximum(y, y * values(4)),
        lambda y: y * tf.cast(y > values(4), tf.float32),
        lambda y: (y * values(4) + values(4, seed=1)) / 3,
        lambda y: batch_norm(y, 4, is_training=False),
        lambda y: [y, batch_norm(y, 4, is_training=False)],
        lambda y: batch_norm(y, 4, is_training=True),
        lambda y: tf.pad(y, [[0, 0], [1, 0], [0, 2], [0, 0]], "REFLECT"),
        lambda y: tf.reduce_prod(y[:, :2] / 8, 1),
        lambda y: tf.reduce_sum(y, [0, -1]),
        lambda y: tf.reduce_mean(y, -1, True),
        lambda y: tf.argmin(y, -2),
        lambda y: tf.unstack(y, 4, -1),
        lambda y: tf.squeeze(tf.reduce_max(y, [1, 2], True), [-3, -2]),
        lambda y: tf.pow(2.0, y / 8),
        lambda y: y[:, :2, :1] + values(3, 1, 1, 1, 4),
        lambda y: y * tf.reduce_max(y, [0, 1]),
    ]
    for x in sizes((2, 5, 6, 4), (1, 3, 6, 4)):
        for after in afters:
            yield case(conv_then, x, after=after)


def batch_norm(x, channels, **options):
    scale, offset, mean = (values(channels, seed=seed) for seed in range(3))
    known = {} if options["is_training"] else {"mean": mean, "variance": abs(scale) + 0.5}
    return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, **known, **options)[0]


def layer_norm(x, axes):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, values(4), values(4, seed=1), 1e-3)


def pooling():
    for op in (tf.nn.max_pool, tf.nn.avg_pool):
        for x in IMAGES:
            for options in grid(ksize=[1, 2, (3, 4)], strides=[1, 2, (5, 3)], padding=PADDINGS):
                yield case(op, x, **options)
        for x in (*LINES, *VOLUMES):
            for options in grid(ksize=[3], strides=[2, 4], padding=PADDINGS):
                yield case(op, x, **options)
        yield case(op, NO_IMAGES, ksize=2, strides=2, padding="SAME")
        yield case(op, values(1, 2, 3, 1), ksize=5, strides=1, padding="SAME")
        for dtype in ("float16", "float64"):
            yield case(op, values(1, 4, 4, 1, dtype=dtype), ksize=2, strides=2, padding="SAME")
    for dtype in ("uint8", "int32"):
        yield case(tf.nn.max_pool, values(1, 4, 4, 1, dtype=dtype), ksize=2, strides=2, padding="SAME")
    for x in IMAGES:
        yield case(tf.nn.max_pool2d, x, ksize=3, strides=2, padding=[[0, 0], [1, 2], [0, 1], [0, 0]])
        yield case(tf.nn.max_pool2d, x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
        for options in grid(padding=PADDINGS, include_batch_in_index=[False, True]):
            yield case(tf.nn.max_pool_with_argmax, x, ksize=2, strides=2, **options)
        for options in grid(depth_radius=[0, 1, 5], beta=[0.5, 0.75]):
            yield case(tf.nn.lrn, x, bias=2, alpha=0.3, **options)
        yield case(tf.nn.lrn, x)
        for options in grid(is_training=[False, True], epsilon=[1e-3, 0.5]):
            yield case(batch_norm, x, channels=4, **options)
        for axes in ([-1], [1, 2], [1, 2, 3]):
            yield case(layer_norm, x, axes=axes)
    for training in (False, True):
        yield case(batch_norm, values(2, 3, 4, 5), channels=3, is_training=training, data_format="NCHW")
        yield case(batch_norm, values(2, 3, 4, 5, 2), channels=2, is_training=training, data_format="NDHWC")
        yield case(batch_norm, values(2, 3, 4, 5, dtype="float16"), channels=5, is_training=training)
    for shape in [(2, 3), (2, 3, 4), (2, 3, 4, 5)]:
        yield case(tf.nn.bias_add, values(*shape), bias=values(3), data_format="NCHW")


def resize(x, method, size, **options):
    size = tf.shape(x)[1:3] * 3 // 2 if size == "by half" else tf.shape(x)[1:3] * 2 if size == "twice" else size
    return getattr(tf.raw_ops, f"Resize{method}")(images=x, size=size, **options)


def resizes():
    modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    for x in sizes((1, 6, 4, 2), (2, 14, 23, 2), (1, 2, 26, 2)):
        for options in grid(method=["NearestNeighbor", "Bilinear", "Bicubic"], size=[(12, 8), (41, 11), (1, 3)]):
            for mode in modes:
                yield case(resize, x, **options, **mode)
        for options in grid(method=["NearestNeighbor", "Bilinear"], size=["by half", "twice"]):
            for mode in modes:
                yield case(resize, x, **options, **mode)
        for size in [(3, 2), (5, 7)]:
            yield case(resize, x, method="Area", size=size)
        for options in grid(method=["bilinear", "bicubic", "lanczos3", "gaussian"], antialias=[True]):
            yield case(tf.image.resize, x, size=(3, 5), **options)
        yield case(tf.image.resize_with_pad, x, target_height=8, target_width=8)
        yield case(tf.image.resize_with_crop_or_pad, x, target_height=5, target_width=8)
    for dtype in ("uint8", "int32", "int64", "float16", "float64"):
        for options in grid(method=["nearest", "bilinear", "bicubic"], size=[(6, 8), (5, 3)]):
            yield case(tf.image.resize, values(1, 3, 4, 2, dtype=dtype), **options)
    boxes = np.array([[0.1, 0.2, 0.7, 0.9], [0.9, 0.8, 0.1, 0.3], [-0.2, 0.1, 1.3, 0.6]], "f")
    for options in grid(method=["bilinear", "nearest"], crop_size=[(3, 4), (1, 1)], extrapolation_value=[0, 2]):
        yield case(tf.image.crop_and_resize, values(2, 7, 8, 2), boxes, ints(1, 0, 1), **options)


def images():
    for x in sizes((2, 4, 6, 8), (1, 6, 2, 8)):
        yield case(tf.nn.depth_to_space, x, block_size=2)
        yield case(tf.nn.space_to_depth, x, block_size=2)
        yield case(tf.space_to_batch, x, block_shape=[2, 4], paddings=[[1, 1], [0, 2]])
        yield case(tf.space_to_batch, x, block_shape=[2, 2], paddings=[[0, 0], [0, 0]])
        yield case(tf.space_to_batch, x, block_shape=[2], paddings=[[0, 2]])
        for options in grid(mode=["CONSTANT", "REFLECT", "SYMMETRIC"], paddings=[[[0, 0], [2, 1], [0, 1], [3, 0]]]):
            yield case(tf.pad, x, **options)
        yield case(tf.pad, x, paddings=[[0, 0], [1, 1], [1, 1], [0, 0]], mode="SYMMETRIC")
        yield case(tf.pad, x, paddings=[[1, 0], [1, 1], [1, 1], [0, 0]], constant_values=-np.inf)
    for x in sizes((4, 3, 4, 2), (8, 2, 3, 2)):
        for block, crops in [([2, 2], [[0, 1], [2, 0]]), ([1, 4], [[0, 0], [1, 1]]), ([2], [[1, 0]])]:
            yield case(tf.batch_to_space, x, block_shape=block, crops=crops)
    for x in (*IMAGES, [values(1, 8, 9, 2), values(3, 8, 9, 2)]):
        windows = grid(sizes=[[1, 2, 3, 1]], strides=[[1, 1, 1, 1], [1, 2, 4, 1]], rates=[[1] * 4, [1, 2, 2, 1]])
        for options in windows:
            for padding in PADDINGS:
                yield case(tf.image.extract_patches, x, padding=padding, **options)
    for x in ([abs(values(1, 4, 5, 3)) / 2], [abs(values(*shape, 3)) / 2 for shape in [(2, 4, 5), (1, 3, 2)]]):
        names = "rgb_to_grayscale rgb_to_hsv hsv_to_rgb rgb_to_yuv yiq_to_rgb flip_left_right flip_up_down rot90"
        for name in [*names.split(), "transpose", "per_image_standardization", "sobel_edges", "image_gradients"]:
            yield case(getattr(tf.image, name), x)
        for name in ("brightness", "contrast", "gamma", "hue", "saturation"):
            for amount in (0.3, 0.9 if name == "hue" else 1.7):
                op = getattr(tf.image, f"adjust_{name}")
                yield case(lambda x, op, amount: op(x, amount), x, label="adjust", op=op, amount=amount)
        yield case(tf.image.central_crop, x, central_fraction=0.5)
        yield case(tf.image.convert_image_dtype, x, dtype="uint8", saturate=True)
    for dtype in ("float32", "int16"):
        yield case(tf.image.convert_image_dtype, np.arange(256, dtype="uint8"), dtype=dtype)


FAMILIES = [convolutions, layouts, pooling, resizes, images]
