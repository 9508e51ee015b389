"""Ops on single elements, reductions and products, in every type."""

import numpy as np
import tensorflow as tf

from benchmarks.ops.case import FLOATS, INTEGERS, case, extremes, grid, ints, pairs, sizes, values

BLOCKS = sizes((2, 3, 4), (3, 1, 5), (1, 4, 2))
EMPTY = [values(2, 3, 4), values(0, 3, 4), values(2, 0, 4)]


def named(module, names):
    return [getattr(module, name) for name in names.split()]


def functions():
    smooth = "exp expm1 log log1p sqrt rsqrt reciprocal square sigmoid log_sigmoid softplus tanh sinh cosh asinh acosh"
    smooth += " atanh asin acos atan erf erfc reciprocal_no_nan"
    steps = "abs negative sign floor ceil round rint is_nan is_inf is_finite"
    activations = named(tf.nn, "relu relu6 elu selu leaky_relu softsign silu gelu")
    for op in [*named(tf.math, f"{smooth} {steps}"), *activations]:
        finite = extremes("float32")[np.isfinite(extremes("float32"))]
        yield case(op, finite, floor=1e-30 if op in (tf.math.log1p, tf.math.expm1) else 0.01)
        yield case(op, np.array([np.inf, -np.inf], "f"))
        yield case(op, np.array([np.nan], "f"))
        for dtype in ("float16", "float64"):
            yield case(op, values(12, dtype=dtype))
    for op in named(tf.math, "sin cos tan lgamma digamma erfinv"):
        for dtype in FLOATS:
            yield case(op, values(12, dtype=dtype))
    for alpha in (0, -0.5, 3):
        yield case(tf.nn.leaky_relu, values(12), alpha=alpha)
    yield case(tf.nn.gelu, values(12) * 4, approximate=True)
    for op in named(tf.math, "xlogy xlog1py xdivy divide_no_nan multiply_no_nan atan2 pow squared_difference"):
        yield case(op, *pairs(np.array([0, 1, -1, 0.5, -2.5, 3], "f")))
        yield case(op, *pairs(np.array([0, 2, -1, np.inf, -np.inf, np.nan], "f")))
        yield case(op, abs(values(3, 1)), abs(values(4)))
    for op in named(tf.math, "maximum minimum equal not_equal less less_equal greater greater_equal truediv"):
        yield case(op, *pairs(np.array([0, 2, np.inf, -np.inf, np.nan], "f")))
    for op in (tf.math.floormod, tf.math.floordiv, tf.truncatemod, tf.truncatediv):
        yield case(op, *pairs(np.array([0, 1, -1, 5.5, -7.25, 1e9], "f"), np.array([0.1, -0.3, 2, -3, 360], "f")))
    for op in (tf.nn.softmax, tf.nn.log_softmax):
        yield case(op, np.array([[1e4, -1e4, 0], [-np.inf, 1, 2], [-1e9, -1e9, -1e9]], "f"))
        yield case(op, EMPTY)
        for x in BLOCKS:
            for axis in (0, -2, -1):
                yield case(op, x, axis=axis)
    logits = values(3, 4) * 60
    yield case(tf.nn.sparse_softmax_cross_entropy_with_logits, ints(0, 3, 1), logits)
    yield case(tf.nn.softmax_cross_entropy_with_logits, abs(values(3, 4)), logits)
    yield case(tf.nn.sigmoid_cross_entropy_with_logits, abs(values(3, 4)), logits)
    yield case(tf.clip_by_value, values(3, 4), -abs(values(4)), abs(values(3, 1)))
    for options in grid(num_bits=[8, 4], narrow_range=[False, True]):
        for low, high in [(-1.0, 1.0), (0.0, 6.0), (-0.3, 1.7), (0.5, 2.0)]:
            x = np.arange(-40, 41, dtype="f") / 17
            yield case(tf.quantization.fake_quant_with_min_max_args, x, min=low, max=high, **options)
            yield case(tf.quantization.fake_quant_with_min_max_vars, x, min=low, max=high, **options)
        limits = {"min": [-1.0, 0.0], "max": [1.0, 1.5]}
        yield case(tf.quantization.fake_quant_with_min_max_vars_per_channel, values(9, 2), **limits, **options)
    for options in grid(signed_input=[True, False], narrow_range=[False, True], range_given=[True, False]):
        low = -1.0 * options["signed_input"]
        yield case(tf.quantization.quantize_and_dequantize_v2, values(20), input_min=low, input_max=1.5, **options)


def types():
    binary = "add subtract multiply maximum minimum equal not_equal less greater_equal squared_difference"
    for dtype in INTEGERS:
        x = extremes(dtype)
        for op in named(tf.math, binary):
            yield case(op, *pairs(x))
        for op in (tf.math.floordiv, tf.math.floormod, tf.truncatediv, tf.truncatemod):
            yield case(op, *pairs(x, x[x != 0]))
        for op in named(tf.bitwise, "bitwise_and bitwise_or bitwise_xor"):
            yield case(op, *pairs(x))
        for op in (tf.bitwise.left_shift, tf.bitwise.right_shift):
            yield case(op, *pairs(x, ints(0, 1, 5, dtype=dtype)))
        for op in (*named(tf.math, "abs negative sign square round"), tf.nn.relu, tf.nn.relu6, tf.bitwise.invert):
            yield case(op, x)
        yield case(tf.pow, *pairs(x[abs(x.astype(float)) < 8], ints(0, 1, 2, 21 if "64" in dtype else 11, dtype=dtype)))
        yield case(tf.clip_by_value, x, clip_value_min=2, clip_value_max=100)
        yield case(lambda *terms: tf.add_n(terms), x, x, x, label="add_n")
        for op in (tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.argmax, tf.argmin, tf.cumsum):
            yield case(op, np.stack(pairs(x[1:-1]), 1), axis=1)
        yield case(tf.reduce_prod, np.stack([x[1:-1], x[1:-1] % 2], 1), axis=1)  # signed overflow is undefined
        yield case(tf.reduce_max, np.stack([x[:-1], x[:-1][::-1]]), axis=1)
        yield case(tf.reduce_mean, values(5, 3, dtype=dtype), axis=1)
        yield case(tf.math.top_k, x, k=3)
        yield case(lambda x: x * tf.cast(x > 2, x.dtype), x, label="threshold")
        yield case(tf.matmul, values(2, 3, dtype=dtype), values(3, 2, dtype=dtype))
    for dtype in ("float16", "float64"):
        for op in named(tf.math, f"{binary} truediv floordiv floormod pow divide_no_nan"):
            yield case(op, values(9, dtype=dtype), abs(values(9, dtype=dtype, seed=1)) + 1)
        for op in (tf.reduce_sum, tf.reduce_max, tf.reduce_mean, tf.reduce_prod, tf.argmax, tf.cumsum, tf.nn.softmax):
            yield case(op, values(3, 4, dtype=dtype), axis=1)
    for op in named(tf.math, "logical_and logical_or logical_xor equal not_equal"):
        yield case(op, values(3, 1, dtype=bool), values(4, dtype=bool))


def casts():
    every = (*INTEGERS, *FLOATS, "bool")
    for source in every:
        x = extremes(source) if source in INTEGERS else abs(values(12, dtype=source) * 1.3).astype(source)
        for target in every:
            if target != source:
                yield case(tf.cast, x, dtype=target)
    for target in ("int8", "int32", "int64", "bool"):
        yield case(tf.cast, values(20), dtype=target)
    for target in ("uint8", "int8", "int16"):
        yield case(tf.saturate_cast, values(20) * 200, dtype=target)
    for middle in ("int32", "float16", "bfloat16", "bool", "uint8"):
        x = abs(values(12)) * np.float32(1.2345)
        yield case(lambda x, to: tf.cast(tf.cast(x, to), x.dtype), x, label="there_and_back", to=middle)
    for middle in ("float32", "int32", "uint8"):
        x = extremes("int64")[1:-1]
        yield case(lambda x, to: tf.cast(tf.cast(x, to), x.dtype), x, label="there_and_back", to=middle)
    in_bfloat16 = [
        lambda x: tf.nn.relu(tf.matmul(x[0, 0], x[0, 1], transpose_b=True) + 1),
        lambda x: tf.nn.conv2d(x, tf.cast(values(2, 2, 4, 2), x.dtype), 1, "SAME"),
        lambda x: tf.nn.softmax(tf.reshape(x * x, [-1, 4])),
    ]
    for op in in_bfloat16:
        yield case(through_bfloat16, values(1, 3, 3, 4), op=op, tolerance=0.02)
    yield case(tf.bitcast, values(4), type="int32")


def through_bfloat16(x, op):
    return tf.cast(op(tf.cast(x, tf.bfloat16)), x.dtype)


def reductions():
    numeric = "reduce_sum reduce_mean reduce_max reduce_min reduce_prod reduce_logsumexp reduce_std"
    for op in named(tf.math, f"{numeric} reduce_euclidean_norm count_nonzero"):
        for x in BLOCKS:
            for axis, keep in [(None, False), (-1, True), ([0, -1], False), ([], False)]:
                yield case(op, x, axis=axis, keepdims=keep)
        for axis in (-1,) if op in (tf.reduce_mean, tf.math.reduce_std) else (1, -1):  # 0 / 0 is left open
            yield case(op, EMPTY, axis=axis)
    for op in named(tf.math, "reduce_sum reduce_max reduce_min"):
        yield case(op, np.array([[1, np.inf], [-np.inf, -np.inf], [np.inf, np.inf]], "f"), axis=1)
        yield case(op, values(2, 3, 4), ints(-1), label=f"{op.__name__}_by_input")
    for op in (tf.reduce_all, tf.reduce_any):
        for x in (*sizes((2, 3, 2), (3, 1, 2), dtype=bool), [x > 0 for x in EMPTY]):
            for axis in (None, -1, [0, 1], []):
                yield case(op, x, axis=axis)
    for x in BLOCKS:
        for op in (tf.cumsum, tf.math.cumprod):
            for options in grid(axis=[0, -1], exclusive=[False, True], reverse=[False, True]):
                yield case(op, x, **options)
        yield case(tf.nn.l2_normalize, x, axis=-2)
    for ties in sizes((4, 9), (2, 40), dtype=bool):
        x = [t.astype("f") for t in ties] if isinstance(ties, list) else ties.astype("f")
        for options in grid(axis=[0, -1], output_type=["int32", "int64"]):
            yield case(tf.argmax, x, **options)
            yield case(tf.argmin, x, **options)
        yield case(tf.argmax, ties, axis=1)
        for k in (0, 1, 5):
            yield case(tf.math.top_k, x, k=k)
        yield case(tf.math.top_k, x, k=2, index_type="int64")
        for options in grid(axis=[0, -1], direction=["ASCENDING", "DESCENDING"]):
            yield case(tf.sort, x, **options)
            yield case(tf.argsort, x, stable=True, **options)
    yield case(tf.math.top_k, [values(2, 4), values(0, 4)], k=2)
    yield case(tf.argmax, [values(2, 4), values(0, 4)], axis=-1)
    kinds = "sum mean max min prod"
    for x in (values(5, 2), values(5, dtype="int32"), [values(5, 2), values(5, 3)]):
        for kind in kinds.split():
            for ids in (ints(0, 0, 1, 2, 2), ints(0, 0, 3, 3, 4)):
                yield case(getattr(tf.math, f"segment_{kind}"), x, ids, label=f"segment_{kind}_to_{ids[-1]}")
            for ids in (ints(2, 0, 1, 2, 0), ints(3, -1, 0, 3, 0)):
                op = getattr(tf.math, f"unsorted_segment_{kind}")
                yield case(op, x, ids, num_segments=ids.max() + 1)
        for op in named(tf.sparse, "segment_sum segment_mean segment_sqrt_n"):
            for count in (None, 5):
                yield case(op, x, ints(4, 0, 0), ints(0, 2, 2), num_segments=count, label=f"sparse_{op.__name__}")
    rows, ids = [values(2, 3), values(0, 3)], [ints(0, 1), ints()]
    yield case(tf.math.segment_sum, rows, ids)
    yield case(tf.math.unsorted_segment_sum, rows, ids, num_segments=3)
    yield case(tf.math.unsorted_segment_sum, values(2, 2, 3), ints([0, 1], [1, 1]), num_segments=3)
    for options in [{}, {"minlength": 9}, {"maxlength": 3}, {"binary_output": True}]:
        yield case(tf.math.bincount, ints(1, 1, 4, 0), **options)
    yield case(tf.math.bincount, ints(1, 1, 4, 0), values(4))


def affine(a, b, alpha, bias):
    return alpha * tf.matmul(a, b) + 2 * values(*bias)


def products():
    for options in grid(transpose_a=[False, True], transpose_b=[False, True]):
        for left, right in [((), ()), ((2,), (2,)), ((2, 1), (3,)), ((2,), ())]:
            yield case(tf.matmul, values(*left, 3, 3), values(*right, 3, 3, seed=1), **options)
    yield case(tf.matmul, values(2, 3, 4), values(2, 3, 5), adjoint_a=True)
    yield case(tf.matmul, [values(2, 3), values(0, 3)], values(3, 2))
    yield case(tf.matmul, [values(2, 3), values(2, 0)], [values(3, 2), values(0, 2)])
    yield case(tf.matmul, values(2, 3, dtype="int8"), values(3, 2, dtype="int8"), output_type="int32")
    yield case(tf.linalg.matvec, values(2, 3, 4), values(4))
    for options in grid(alpha=[0.5, values(4)], bias=[(), (4,), (2, 1), (3, 2, 4)]):
        yield case(affine, values(2, 3), values(3, 4), **options)
    for axes in (0, 1, [[0, -1], [1, 0]]):
        yield case(tf.tensordot, values(2, 3, 4), values(4, 2), axes=axes)
    equations = "ij,jk->ik bij,bjk->bik abc,cde->abde aecd,abcd->acbe acbe,aecd->abcd abcd,cde->abe ij,ij-> i,j->ij"
    for equation in f"{equations} ...j,jk->...k ij,kj ii->i ii ij->j ijk->kji ij,jk,kl->il bI,bi->Ii".split():
        terms = equation.partition("->")[0].replace("...", "ab").split(",")
        for turns in ([0], [0, 1], [0, -2]):  # the size of the first letter: fixed, open and empty
            length = lambda letter, turn: 2 + (turn if letter == terms[0][0] else ord(letter) % 3)  # noqa: B023, E731
            operands = [[values(*(length(c, turn) for c in term)) for turn in turns] for term in terms]
            yield case(lambda *xs, equation: tf.einsum(equation, *xs), *operands, label="einsum", equation=equation)
    for op in named(tf.linalg, "det inv trace diag diag_part matrix_transpose"):
        yield case(op, values(2, 3, 3))
    for x in sizes((2, 3, 4), (1, 5, 2)):
        for low, high in [(-1, 0), (0, -1), (1, 1), (0, 0), (-1, -1)]:
            yield case(tf.linalg.band_part, x, num_lower=low, num_upper=high)
    yield case(tf.linalg.band_part, np.full((3, 3), -np.inf, "f"), num_lower=0, num_upper=-1)
    yield case(tf.linalg.set_diag, values(2, 3, 4), values(2, 3))
    yield case(tf.linalg.diag_part, values(3, 4), k=1)


FAMILIES = [functions, types, casts, reductions, products]
