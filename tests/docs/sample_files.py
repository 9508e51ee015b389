"""The files that samples may name. Each is made once a session, when a sample first names it.

Unless a comment says otherwise, each model is the same classifier, from a float32 `image` of [batch, 224, 224, 3] to
`probabilities` of [batch, 10], by way of `relu` and `features`.
"""

import numpy as np
import onnx
from PIL import Image

from tests.models import model, noise
from trtkit import CreateTrtGraph, SaveTrtGraph

SHAPE = (None, 224, 224, 3)
KERNEL, BIAS, DENSE = noise(4, 4, 3, 8) / 4, noise(8, seed=1) / 4, noise(8, 10, seed=2)


def _scene(seed, size=(224, 224)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def _feed(path, seed=0):
    np.savez(path, image=np.float32(_scene(seed))[None] / 255)


def _feeds(path):
    path.mkdir()
    for seed in range(3):
        _feed(path / f"{seed}.npz", seed)


def _photo(path, seed=0):
    _scene(seed, (320, 240)).save(path)


def _photos(path):
    path.mkdir()
    for seed in range(3):
        _photo(path / f"{seed}.jpg", seed)


def _onnx_classifier(logits="logits = MatMul(features, dense)", **weights):
    return model(
        f"""(float[batch,224,224,3] image) => (float[batch,10] probabilities) {{
            planes = Transpose<perm=[0,3,1,2]>(image)
            conv = Conv<strides=[4,4]>(planes, kernel, bias)
            relu = Relu(conv)
            pool = GlobalAveragePool(relu)
            features = Flatten(pool)
            {logits}
            probabilities = Softmax(logits)
        }}""",
        kernel=KERNEL.transpose(3, 2, 0, 1),
        bias=BIAS,
        dense=DENSE,
        **weights,
    )


def _overflowing(path):
    logits = "large = MatMul(features, up) larger = MatMul(large, up) logits = MatMul(larger, down)"
    network = _onnx_classifier(logits, up=np.eye(8, dtype=np.float32) * 1000, down=DENSE / 1000)
    onnx.save(network, path)


def _keras_classifier():
    import keras

    image = keras.Input(SHAPE[1:], name="image")
    relu = keras.layers.Conv2D(8, 4, strides=4, activation="relu", name="conv")(image)
    features = keras.layers.GlobalAveragePooling2D(name="features")(relu)
    probabilities = keras.layers.Dense(10, "softmax", use_bias=False, name="probabilities")(features)
    network = keras.Model(image, probabilities)
    network.set_weights([KERNEL, BIAS, DENSE])
    return network


def _classify(image, kernel=KERNEL, bias=BIAS, dense=DENSE):
    import tensorflow as tf

    relu = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(image, kernel, 4, "VALID", name="conv"), bias), name="relu")
    features = tf.reduce_mean(relu, (1, 2), name="features")
    return tf.nn.softmax(tf.matmul(features, dense, name="logits"), name="probabilities")


def _frozen(path):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        _classify(tf.compat.v1.placeholder(tf.float32, SHAPE, "image"))
    path.write_bytes(graph.as_graph_def().SerializeToString())


def _saved_model(path):
    import tensorflow as tf

    module = tf.Module()
    module.weights = [tf.Variable(weight) for weight in (KERNEL, BIAS, DENSE)]
    serve = tf.function(lambda image: {"probabilities": _classify(image, *module.weights)}, autograph=False)
    tf.saved_model.save(module, str(path), serve.get_concrete_function(tf.TensorSpec(SHAPE, name="image")))


def _tf1_checkpoint(path):
    import tensorflow as tf

    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        _classify(v1.placeholder(tf.float32, SHAPE, "image"), *map(v1.Variable, (KERNEL, BIAS, DENSE)))
        session.run(v1.global_variables_initializer())
        v1.train.Saver(save_relative_paths=True).save(session, str(path / "model.ckpt"), 9000)


def _tf2_checkpoint(path):
    import tensorflow as tf

    tf.train.Checkpoint(model=_keras_classifier()).save(str(path / "ckpt"))


def _detector(path):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        image = tf.compat.v1.placeholder(tf.uint8, (None, None, None, 3), "image_tensor")
        pixels = tf.compat.v1.image.resize_bilinear(tf.cast(image, tf.float32), (32, 32)) / 127.5 - 1
        heads = tf.sigmoid(tf.reshape(tf.nn.conv2d(pixels, KERNEL, 4, "VALID"), (-1, 64, 8)))
        corners = np.float32(np.mgrid[:8, :8].reshape(2, 64).T / 10) + heads[..., :2] / 10
        boxes = tf.concat([corners, corners + 0.1 + heads[..., 2:4] / 10], -1)
        found = tf.image.combined_non_max_suppression(boxes[:, :, None], heads[..., 4:], 100, 100, 0.6, 0.3)
        names = ("detection_boxes", "detection_scores", "detection_classes", "num_detections")
        for tensor, name in zip(found, names, strict=True):
            tf.identity(tf.cast(tensor, tf.float32), name)
    path.write_bytes(graph.as_graph_def().SerializeToString())


def _converted(path):
    SaveTrtGraph(CreateTrtGraph(_onnx_classifier(), precision="FP16"), path)()


PLAIN = {
    "model.onnx": lambda path: onnx.save(_onnx_classifier(), path),
    "model.trtkit": _converted,  # in FP16, for batch 1
    "overflows.onnx": _overflowing,  # the same inputs and outputs; it fails in FP16 unless data= is given
    "feed.npz": _feed,
    "feeds.npz": _feed,
    "feeds": _feeds,  # a folder of three such files
    "photo.jpg": _photo,
    "photos": _photos,  # a folder of three
}
FROM_TENSORFLOW = {
    "model.pb": _frozen,
    "saved_model": _saved_model,
    "model.keras": lambda path: _keras_classifier().save(path),
    "best.weights.h5": lambda path: _keras_classifier().save_weights(path),
    "tf1_run": _tf1_checkpoint,  # a folder with model.ckpt-9000
    "tf2_run": _tf2_checkpoint,  # a folder with a tf.train.Checkpoint of the Keras model
    # A detector, from a uint8 `image_tensor` of any size to the Object Detection API's four outputs.
    "frozen_inference_graph.pb": _detector,
}
FILES = PLAIN | FROM_TENSORFLOW
