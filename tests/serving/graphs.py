"""Models whose inputs and outputs are awkward to serve."""

import numpy as np

from tests.models import convnet, model, noise
from trtkit import CreateTrtGraph, ShapeRange

ODD_INPUT, ODD_OUTPUT = 'in/"a"\\b\'c\n# é', '出力 {0} """\\'


def classifier(seed=0, **options):
    return CreateTrtGraph(convnet("N,3,16,16", seed), **options)()


def batched_classifier(**options):
    shape = (3, 16, 16)
    return classifier(input_shapes={"image": ShapeRange((1, *shape), (2, *shape), (8, *shape))}, **options)


def detector():
    source = model(
        """(float[1,20,4] boxes, float[1,1,20] scores) => (int64[?,3] chosen) {
            chosen = NonMaxSuppression(boxes, scores, limit, overlap, threshold)
        }""",
        limit=[10],
        overlap=np.float32([0.5]),
        threshold=np.float32([0.3]),
    )
    return CreateTrtGraph(source)()


def detector_feed(found):
    corners = np.arange(20, dtype=np.float32)[None, :, None] * 2 + np.float32([0, 0, 1, 1])
    return {"boxes": corners, "scores": np.float32(np.arange(20) < found)[None, None]}


def assorted():
    """Scalars, booleans, integers, FP16 and odd names."""
    source = model(
        """(float[2,3] x, float gain, bool[2,3] mask, int64[1] index, float16[3] small)
            => (float[2,3] y, float total, bool[2,3] positive, float[1,3] row, float16[3] negated) {
            scaled = Mul(x, gain)
            y = Where(mask, scaled, x)
            total = ReduceSum<keepdims=0>(y)
            positive = Greater(y, zero)
            row = Gather(y, index)
            negated = Neg(small)
        }""",
        zero=np.float32(0),
    )
    renamed = {"x": ODD_INPUT, "y": ODD_OUTPUT}
    for value in (*source.graph.input, *source.graph.output):
        value.name = renamed.get(value.name, value.name)
    for names in (names for node in source.graph.node for names in (node.input, node.output)):
        names[:] = [renamed.get(name, name) for name in names]
    return CreateTrtGraph(source)()


def assorted_feed():
    feed = {ODD_INPUT: noise(2, 3), "gain": np.array(3, np.float32), "mask": noise(2, 3, seed=1) > 0}
    return feed | {"index": np.int64([1]), "small": np.float16([1, 2, 3])}


def reader():
    """A mixed graph that takes and gives strings."""
    from tests.tf.helpers import tf, traced

    def read(text, suffix):
        numbers = tf.strings.to_number(text)
        score = tf.tanh(numbers * 2 + 1) * numbers
        return {"score": score, "joined": text + suffix, "long": tf.boolean_mask(text, tf.strings.length(text) > 3)}

    source = traced(read, text=tf.TensorSpec([None], tf.string), suffix=tf.TensorSpec([], tf.string))
    return CreateTrtGraph(source, input_shapes={"text": ShapeRange((1,), (2,), (8,))})()


def reader_feed(*texts):
    return {"text": np.array(texts, object), "suffix": np.array(b"\xff\0", object)}
