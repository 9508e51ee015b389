"""One case of each fault that the sweep of ops has found."""

import numpy as np
import pytest

tf = pytest.importorskip("tensorflow")

from benchmarks.ops import replay, sequences, vision  # noqa: E402
from benchmarks.ops.arithmetic import through_bfloat16  # noqa: E402
from benchmarks.ops.case import case, extremes, ints, pairs, values  # noqa: E402
from benchmarks.ops.packs import Pack, distrusted, sweep  # noqa: E402
from trtkit import CreateTrtGraph, OnnxFromTf  # noqa: E402

IMAGE, IMAGES = values(1, 6, 4, 4), [values(1, 6, 4, 4), values(2, 14, 23, 4), values(1, 2, 26, 4)]
LONGS, FLOATS = extremes("int64"), extremes("float32")
NO_ROWS = [values(2, 3, 3), values(0, 3, 3)]


def einsum(a, b, equation):
    return tf.einsum(equation, a, b)


def there_and_back(x, to):
    return tf.cast(tf.cast(x, to), x.dtype)


def windows():
    yield case(vision.convolve, IMAGES, kernel=(1, 1), strides=5, padding="SAME")
    yield case(vision.convolve, IMAGES, kernel=(2, 3), strides=5, padding="SAME")
    yield case(tf.nn.conv2d, IMAGES, filters=values(3, 3, 4, 2), strides=1, padding="SAME", dilations=2)
    yield case(tf.nn.max_pool, IMAGES, ksize=2, strides=(5, 3), padding="SAME")
    yield case(tf.nn.avg_pool, IMAGES, ksize=1, strides=2, padding="SAME")
    for x in (IMAGE, IMAGES):
        yield case(vision.transposed, x, kernel=2, stride=3, padding="VALID")
    yield case(
        tf.image.extract_patches, IMAGES, sizes=[1, 2, 3, 1], strides=[1, 2, 4, 1], rates=[1] * 4, padding="SAME"
    )
    yield case(vision.conv_then, IMAGE, after=lambda y: tf.nn.bias_add(tf.nn.bias_add(y, values(4)), values(4)))
    yield case(vision.conv_then, IMAGE, after=lambda y: y + values(3, 1, 1, 1, 4))


def resizes():
    for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        yield case(vision.resize, IMAGES, method="NearestNeighbor", size=(41, 11), **mode)
        yield case(vision.resize, IMAGE, method="Bicubic", size=(5, 11), **mode)
    yield case(tf.image.resize, IMAGES, size=(5, 11), method="bicubic")
    yield case(tf.image.resize, values(1, 3, 4, 2, dtype="uint8"), size=(6, 8))
    yield case(tf.image.resize, values(1, 3, 4, 2, dtype="int64"), size=(6, 8), method="nearest")


def integers():
    for op in (tf.math.floordiv, tf.truncatemod, tf.less, tf.greater):
        yield case(op, *pairs(LONGS, LONGS[LONGS != 0]))
    yield case(tf.reduce_sum, np.stack(pairs(LONGS[1:-1])), axis=0)
    yield case(tf.math.top_k, extremes("int32"), k=3)
    yield case(tf.nn.relu, LONGS)
    yield case(lambda x: tf.add_n([x, x]), ints(1, 2))
    yield case(lambda x: x * tf.cast(x > 2, x.dtype), LONGS)
    yield case(tf.argmax, values(4, 9, dtype=bool), axis=1)
    yield case(there_and_back, LONGS[1:-1], to="float32")


def functions():
    for op in (tf.math.log1p, tf.math.expm1):
        yield case(op, FLOATS, floor=1e-30, tolerance=1e-5)
    for op in (tf.math.xlogy, tf.math.xlog1py, tf.math.xdivy, tf.math.multiply_no_nan, tf.atan2):
        yield case(op, *pairs(np.array([0, 2, -1, np.inf, -np.inf, np.nan], "f")))
    for op in (tf.math.log, tf.math.is_finite, tf.math.is_inf):
        yield case(op, extremes("float16"))
    for op in (tf.math.floormod, tf.truncatemod, tf.truncatediv):
        yield case(op, *pairs(np.array([1, -7.25, 1e9], "f"), np.array([0.1, -3], "f")))
    for op in (tf.quantization.fake_quant_with_min_max_args, tf.quantization.fake_quant_with_min_max_vars):
        yield case(op, np.arange(-40, 41, dtype="f") / 17, min=-0.3, max=1.7)
        yield case(op, values(20), min=-1.0, max=1.0, num_bits=4, narrow_range=True)
    yield case(lambda x: x * tf.cast(x > values(4), x.dtype), IMAGE)


def indexing():
    yield case(tf.gather, values(2, 3, 4), abs(values(2, 3, 2, dtype="int32")) % 3, batch_dims=-1, axis=-1)
    yield case(tf.math.cumprod, values(2, 3), axis=-1)
    yield case(tf.image.resize, IMAGE, size=(3, 2), method="area")
    yield case(tf.one_hot, ints(0, 200, dtype="uint8"), depth=300)
    yield case(tf.reshape, values(3, 0), shape=[0, 7])
    yield case(tf.split, IMAGES, num_or_size_splits=[1, -1, 1], axis=2)
    yield case(tf.math.segment_sum, NO_ROWS, [ints(0, 2), ints()])
    yield case(tf.math.unsorted_segment_sum, NO_ROWS, [ints(-1, 1), ints()], num_segments=3)
    yield case(tf.linalg.band_part, np.full((3, 3), -np.inf, "f"), num_lower=0, num_upper=-1)


def products():
    yield case(einsum, NO_ROWS, NO_ROWS, equation="bij,bjk->bik")
    for equation in ("abc,cde->abde", "abc,dce->adbe", "abc,cd->abd"):
        weights = values(3, 3, 2) if "e" in equation else values(3, 2)
        yield case(einsum, [values(2, 4, 3), values(2, 0, 3)], weights, equation=equation)
    yield case(einsum, [values(2, 4, 3, 2), values(2, 0, 3, 2)], values(3, 2, 5), equation="abcd,cde->abe")
    yield case(einsum, values(2, 3), values(2, 3, seed=1), equation="bI,bi->Ii")
    yield case(einsum, values(2, 2, 3), values(3, 2), equation="...j,jk->...k")
    yield case(tf.reduce_mean, [values(2, 3, 4), values(2, 0, 4)], axis=2)
    for part in (tf.abs, sequences.both_parts):
        signals = [values(2, 40), values(1, 57)]
        yield case(sequences.spectrum, signals, op=tf.signal.stft, part=part, frame_length=20, frame_step=8, floor=5)


def kept():
    words = np.array([b"Hello", b""], object)
    yield case(tf.image.resize, IMAGES, size=(3, 2), method="area")
    yield case(tf.image.adjust_saturation, abs(values(4, 5, 3)) / 2, saturation_factor=1.7)
    yield case(tf.nn.max_pool2d, IMAGE, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
    yield case(tf.nn.avg_pool, IMAGES, ksize=2, strides=5, padding="SAME")
    yield case(tf.nn.sparse_softmax_cross_entropy_with_logits, ints(0, 3, 1), values(3, 4) * 60)
    yield case(tf.math.segment_max, values(3, 2), ints(0, 0, 3))
    yield case(tf.sparse.segment_mean, values(3, 2), ints(0, 2), ints(0, 2))
    yield case(tf.reduce_sum, extremes("uint8"))
    yield case(tf.reduce_prod, ints([2**53 + 1, 1], dtype="int64"), axis=1)
    yield case(tf.pow, ints(7, dtype="int64"), ints(21, dtype="int64"))
    yield case(tf.pad, extremes("uint32"), paddings=[[1, 0]])
    yield case(tf.bitwise.right_shift, ints(-128, dtype="int8"), ints(1, dtype="int8"))
    yield case(tf.math.erf, values(3, dtype="float64"))
    yield case(tf.scatter_nd, ints([1], [1]), values(2, dtype="float16"), shape=[3])
    yield case(through_bfloat16, values(3) / 7, op=tf.nn.relu)
    yield case(sequences.index, values(4), key=np.s_[-9::-1])
    yield case(tf.math.top_k, values(4), k=0)
    yield case(tf.math.invert_permutation, ints(2, 0, 1))
    yield case(tf.reverse_sequence, values(4, 2, 3), ints(4, 1, 2), seq_axis=0, batch_axis=2)
    yield case(tf.quantization.quantize_and_dequantize_v2, values(20), input_min=-1, input_max=1, narrow_range=True)
    yield case(tf.strings.as_string, values(2))
    yield case(tf.strings.lower, words)
    yield case(tf.equal, words, y="")


@pytest.mark.parametrize("family", [windows, resizes, integers, functions, indexing, products])
def test_corrected_ops_agree_with_tensorflow(family, caplog):
    assert sweep(list(family())) == ({}, {})
    assert "tf2onnx failed" not in caplog.text


def test_ops_that_cannot_be_corrected_are_distrusted():
    assert [one.name for one in kept() if not distrusted(one)] == []


def test_distrusted_ops_agree_with_tensorflow():
    assert sweep(list(kept()))[0] == {}


def test_common_corrections_stay_in_the_engine():
    pack = Pack([*windows(), case(tf.image.resize, IMAGES, size=(5, 11), method="bicubic"), case(tf.math.log1p, IMAGE)])
    assert CreateTrtGraph(pack.graph, data=pack.feeds)().report.fallbacks == ()


def test_upsampling_an_open_size_stays_a_resize():
    graph = Pack([case(vision.resize, IMAGES, method="NearestNeighbor", size="twice")]).graph
    assert "Resize" in [node.op_type for node in OnnxFromTf(graph)().graph.node]


def test_a_replay_names_the_case_that_differs(tmp_path):
    pack = Pack([case(tf.abs, values(3)), case(tf.negative, values(3) + 5, reference=tf.abs)])
    replay.export(pack, tmp_path / "pack")
    count, (fault,) = replay.replay(tmp_path / "pack")
    assert count == 2 and fault.startswith("neg(float32[3]): 3 of 3 differ")
