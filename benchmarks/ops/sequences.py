"""Indexing, audio and text."""

import numpy as np
import tensorflow as tf

from benchmarks.ops.case import INTEGERS, case, extremes, grid, ints, sizes, values

BLOCKS = sizes((3, 4, 5), (4, 3, 6), (5, 6, 3))
EMPTY = [values(3, 4, 5), values(0, 4, 5)]


def index(x, key):
    return x[key]


def between(x, limits, step):
    return x[:, limits[0] : limits[1] : step]


def slices():
    s = np.s_
    keys = [s[1], s[-1], s[:, -2], s[..., -1], s[1:-1], s[-9:9], s[2:1], s[::2, 1::3], s[::-1], s[..., ::-2]]
    keys += [s[:, 2:0:-1], s[:, :0:-1], s[:, -2::-1], s[:, 9:-9:-1], s[:, -9::-1], s[:, :-1:-1], s[:, 0::-1], s[:, :0]]
    keys += [s[None], s[..., None], s[:, None, -1], s[None, ..., 0, None], s[0, None, ::-1, -1], s[-1, ..., None, 1:]]
    keys += [s[1, 2, -1], s[None, None, 1:, ..., ::-1], s[..., 1, :, None], s[:, :, :, ...]]
    for x in BLOCKS:
        for key in keys:
            yield case(index, x, key=key)
        for step in (1, 2, -1):
            yield case(between, x, [ints(1, 3), ints(-1, 0), ints(2, -9)][: 3 if isinstance(x, list) else 1], step=step)
        yield case(index, x, np.int32(-1))
        yield case(lambda x, at: x[:, at, None, ::-1], x, np.int32(-1), label="row")
        yield case(tf.slice, x, begin=[1, 0, 2], size=[-1, 2, 1])
        yield case(tf.slice, x, ints(1, 0, 2), ints(-1, 2, 0))
        for axis in ([0], [-1], [0, -2], []):
            yield case(tf.reverse, x, axis=axis)
        for shift, axis in [(1, 0), (-2, -1), (9, 1), ([1, 2], [0, -1]), ([1, 1], [1, 1])]:
            yield case(tf.roll, x, shift=shift, axis=axis)
        shaping = [
            lambda x: tf.concat([x, x[..., :0], x], -1),
            lambda x: tf.stack([x, -x], -1),
            lambda x: tf.stack([x, -x], -3),
            lambda x: tf.unstack(x[:, :2], 2, -2),
            lambda x: tf.split(x, [1, -1, 1], -1),
            lambda x: tf.split(x, [0, -1], -2),
            lambda x: tf.split(x[:, :2], 2, -2),
            lambda x: tf.squeeze(x[:, :1], -2),
            lambda x: tf.expand_dims(x, -2),
            lambda x: tf.transpose(x),
            lambda x: tf.tile(x, [2, 0, 1]),
            lambda x: tf.repeat(x, 2, -1),
            lambda x: tf.reshape(x, [tf.shape(x)[0], -1]),
            lambda x: tf.reshape(x, [-1, tf.shape(x)[1]]),
            lambda x: tf.reshape(x[:, :0], [0, 7]),
            lambda x: tf.broadcast_to(x[:, :1], tf.shape(x)),
            lambda x: [tf.size(x) + tf.rank(x), tf.shape_n([x, x[0]])],
            lambda x: [tf.zeros_like(x / 0), tf.ones_like(x / 0)],
            lambda x: tf.fill(tf.shape(x), x[0, 0, 0]),
            lambda x: tf.eye(tf.shape(x)[0], tf.shape(x)[1]),
            lambda x: tf.range(tf.shape(x)[0], -3, -2),
            lambda x: tf.range(0.5, tf.cast(tf.shape(x)[0], x.dtype), 0.25),
            lambda x: tf.linspace(0.0, 1.0, tf.shape(x)[0]),
        ]
        for op in shaping:
            yield case(op, x)
    for key in (s[::-1], s[:, -1], s[1:]):
        yield case(index, EMPTY, key=key)
    yield case(lambda x: tf.reshape(x, [4, tf.shape(x)[0], 5]), EMPTY, label="reshape")
    yield case(tf.reverse, EMPTY, axis=[0])


def choose(condition, x):
    return tf.where(condition, x, x[::-1])


def gathers():
    for x in BLOCKS:
        for axis in (0, 1, -1):
            for ids in (np.int32(2), ints([0, 2], [1, 1], dtype="int64"), ints()):
                yield case(tf.gather, x, ids, axis=axis)
        for ids in (ints([0, 1], [2, 2]), ints([[0], [2]]), ints(0, 1, 2)):
            yield case(tf.gather_nd, x, ids)
        for kind in ("update", "add", "sub", "max", "min"):
            op = getattr(tf, f"tensor_scatter_nd_{kind}")
            yield case(op, x, ints([0, 1, 2], [2, 0, 1], [1, 1, 1] if kind == "update" else [0, 1, 2]), values(3))
        yield case(lambda x: tf.boolean_mask(x, x[:, 0, 0] > 0), x, label="boolean_mask")
        yield case(lambda x: tf.where(x > 1), x, label="where")
    for shape, depth, axis in [((2, 5), 1, 1), ((2,), 1, 1), ((2, 2), 1, 2), ((2, 3, 2), 2, -1), ((2, 3, 2), -1, 2)]:
        ids = abs(values(*shape, dtype="int32")) % 3
        for x in sizes((2, 3, 4), (2, 3, 5)):
            yield case(tf.gather, x, ids, batch_dims=depth, axis=axis)
    yield case(tf.gather_nd, values(2, 3, 4), ints([[1], [0]], [[2], [2]]), batch_dims=1)
    for dtype in ("float32", "int32", "int64", "float16"):
        yield case(tf.scatter_nd, ints([1], [3], [1]), values(3, 2, dtype=dtype), shape=[4, 2])
    for options in grid(axis=[-1, 0, 1], on_value=[None, 5.0]):
        for ids in (ints([0, 3], [-1, 4]), [ints(0, 2), ints()], np.int64(1)):
            yield case(tf.one_hot, ids, depth=4, **options)
    yield case(tf.one_hot, ints(0, 200, dtype="uint8"), depth=300)
    for dtype in (*INTEGERS, "float16", "float64", "bool"):
        x = np.stack([extremes(dtype) if dtype in INTEGERS else values(6, dtype=dtype)] * 2)
        yield case(choose, values(2, 1, dtype=bool), x * ints([1], [0], dtype=dtype))
        yield case(tf.compat.v1.where, np.array([True, False]), x, x[:, ::-1])
        yield case(tf.one_hot, ints(0, 2), depth=3, dtype=dtype)
        yield case(tf.pad, x, paddings=[[1, 0], [0, 2]])
        yield case(tf.gather, x, ints(1, 0), axis=1)
        yield case(tf.tile, x, multiples=[2, 1])
        yield case(tf.broadcast_to, x, shape=(2, *x.shape))
        yield case(lambda x: tf.concat([tf.transpose(x)[::-1], tf.zeros_like(x)[:, :2]], 0), x, label="rearrange")
        yield case(lambda x, size: tf.fill(size, x[0, -1]), x, ints(2), label="fill")
        yield case(tf.linalg.band_part, x, num_lower=0, num_upper=-1)
    yield case(tf.where, values(3, 1, dtype=bool), values(4), np.float32(np.nan))
    yield case(tf.where, np.True_, values(2, 1), values(3))
    yield case(tf.reverse_sequence, values(3, 4, 2), ints(4, 0, 2), seq_axis=1)
    yield case(tf.reverse_sequence, values(4, 2, 3), ints(4, 1, 2), seq_axis=0, batch_axis=2)
    yield case(tf.sequence_mask, ints(1, 0, 3), maxlen=4)
    yield case(tf.sequence_mask, ints(1, 0, 3))
    for dtype in ("int32", "int64", "float32"):
        yield case(tf.unique, values(20, dtype=dtype))
        yield case(tf.unique_with_counts, values(20, dtype=dtype))
    yield case(tf.math.invert_permutation, ints(2, 0, 1))
    yield case(tf.dynamic_partition, values(4, 2), ints(1, 0, 1, 1), num_partitions=3)
    yield case(lambda i, x: tf.dynamic_stitch([i, i[:1] + 2], [x, -x[:1]]), ints(1, 0, 2), values(3, 2), label="stitch")
    yield case(tf.repeat, values(3), ints(2, 0, 1))
    for side in ("left", "right"):
        yield case(tf.searchsorted, np.sort(values(2, 6)), values(2, 9), side=side)


def spectrum(x, op, part, **options):
    return part(op(x, **options))


def both_parts(z):
    return tf.math.real(z), tf.math.imag(z)


def mel_cepstrum(x):
    power = tf.abs(tf.signal.stft(x, 32, 16)) ** 2
    mel = tf.tensordot(power, tf.signal.linear_to_mel_weight_matrix(6, 17, 8000), 1)
    return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1))


def audio():
    for x in sizes((2, 64), (1, 75), (3, 50)):
        for options in grid(frame_length=[8, 9], frame_step=[4, 11], pad_end=[False, True]):
            yield case(tf.signal.frame, x, **options)
        for part in (tf.abs, both_parts, tf.math.angle):
            for length in (16, 15, 128) if part is not tf.math.angle else (15,):
                yield case(spectrum, x, op=tf.signal.rfft, part=part, fft_length=[length], floor=5)
        for options in grid(frame_length=[16, 20], frame_step=[8], pad_end=[False, True], part=[tf.abs, both_parts]):
            yield case(spectrum, x, op=tf.signal.stft, floor=5, **options)
        yield case(mel_cepstrum, x, floor=5)
        yield case(lambda x: tf.signal.irfft(tf.signal.rfft(x, [32])), x, label="irfft", floor=5)
        yield case(lambda x: tf.abs(tf.signal.fft(tf.cast(x[:, :16], tf.complex64))), x, label="fft", floor=5)
        yield case(lambda x: tf.abs(tf.complex(x, x + 1)), x, label="complex")
        yield case(lambda x: x * tf.signal.hann_window(tf.shape(x)[1]), x, label="hann_window")
    yield case(spectrum, values(32), op=tf.signal.rfft, part=tf.abs, floor=5)
    yield case(spectrum, values(2, 4, 8), op=tf.signal.rfft2d, part=tf.abs, floor=5)
    yield case(tf.signal.dct, values(2, 8), norm="ortho", floor=5)
    for x in sizes((2, 5, 8), (1, 3, 8)):
        for step in (3, 4, 8):
            yield case(tf.signal.overlap_and_add, x, frame_step=step)
    for merge in (False, True):
        yield case(decode, values(7, 2, 4) + np.arange(4, dtype="f") / 64, ints(7, 4), merge_repeated=merge)


def decode(logits, lengths, **options):
    (decoded,), scores = tf.nn.ctc_greedy_decoder(logits, lengths, **options)
    return tf.sparse.to_dense(decoded, -1), scores


def text():
    words = np.array([b"Hello World", b"", b" a,b ", "Größe".encode()], object)
    ops = [
        lambda s: tf.strings.lower(s),
        lambda s: tf.strings.upper(s, "utf-8"),
        lambda s: tf.strings.strip(s),
        lambda s: tf.strings.length(s),
        lambda s: tf.strings.join([s, s], "-"),
        lambda s: s + s,
        lambda s: tf.strings.split(s).to_tensor(),
        lambda s: tf.strings.regex_replace(s, "[aeiou]", "_"),
        lambda s: tf.strings.regex_full_match(s, "H.*"),
        lambda s: tf.strings.substr(s, 0, 2),
        lambda s: tf.strings.to_hash_bucket_fast(s, 97),
        lambda s: tf.equal(s, ""),
        lambda s: tf.not_equal(s, s[::-1]),
        lambda s: tf.where([True, False, True, False], s, "none"),
        lambda s: tf.gather(s, [3, 0]),
        lambda s: tf.concat([s, s[:1]], 0),
        lambda s: tf.tile(s[None], [2, 1]),
        lambda s: tf.pad(s, [[1, 1]], constant_values="pad"),
        lambda s: tf.unique(s),
    ]
    for op in ops:
        yield case(op, words)
    for dtype in ("float32", "int32", "int64"):
        yield case(tf.strings.to_number, np.array([b"12", b"-7", b" 16777217"], object), out_type=dtype)
    for dtype in ("float32", "int32", "bool"):
        yield case(tf.strings.as_string, values(4, dtype=dtype))
    yield case(tf.strings.as_string, ints(7, 12), width=4, fill="0")
    for lengths in (ints(2, 0, 3), ints(0, 0, 5)):
        yield case(ragged, values(5, 2), lengths, label=f"ragged_up_to_{lengths[-1]}")


def ragged(rows, lengths):
    nested = tf.RaggedTensor.from_row_lengths(rows, lengths, validate=False)
    return nested.to_tensor(), tf.gather(nested, [2, 0]).to_tensor(), tf.ragged.range(lengths).flat_values


FAMILIES = [slices, gathers, audio, text]
