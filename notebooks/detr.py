"""DETR with a ResNet-50, in TensorFlow: the detector of detector.ipynb.

The weights are facebook/detr-resnet-50 from huggingface.co (Carion et al., Apache 2.0), trained on COCO.
"""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPOSITORY = "facebook/detr-resnet-50"
WIDTH, HEADS, LAYERS = 256, 8, 6


class Detr:
    """From normalised images of a fixed size to 100 boxes, each with a score for every class in `labels`."""

    def __init__(self):
        config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
        self.labels = {int(number): label for number, label in config["id2label"].items()}
        weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
        self._weights = {
            name.removeprefix("model.").removeprefix("backbone.conv_encoder.model."): array
            for name, array in weights.items()
        }

    def __call__(self, images):
        with tf.name_scope("backbone"):
            features = self._backbone(images)
        with tf.name_scope("transformer"):
            objects = self._transformer(features)
        with tf.name_scope("heads"):
            scores = tf.nn.softmax(self._dense(objects, "class_labels_classifier"))[..., :-1]  # the last is "nothing"
            for layer in range(2):
                objects = tf.nn.relu(self._dense(objects, f"bbox_predictor.layers.{layer}"))
            x, y, width, height = tf.unstack(tf.sigmoid(self._dense(objects, "bbox_predictor.layers.2")), axis=-1)
            return tf.stack([y - height / 2, x - width / 2, y + height / 2, x + width / 2], axis=-1), scores

    def _backbone(self, x):
        x = tf.nn.relu(self._conv(x, "conv1", "bn1", stride=2))
        x = tf.nn.max_pool2d(tf.pad(x, _border(1)), 3, 2, "VALID")
        for stage, blocks in enumerate((3, 4, 6, 3), 1):
            for block in range(blocks):
                name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
                y = tf.nn.relu(self._conv(x, f"{name}.conv1", f"{name}.bn1"))
                y = tf.nn.relu(self._conv(y, f"{name}.conv2", f"{name}.bn2", stride))
                if block == 0:
                    x = self._conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
                x = tf.nn.relu(x + self._conv(y, f"{name}.conv3", f"{name}.bn3"))
        return x

    def _transformer(self, features):
        _, rows, columns, depth = features.shape
        memory = self._dense(tf.reshape(features, (-1, rows * columns, depth)), "input_projection")
        places, queries = _positions(rows, columns), self._weights["query_position_embeddings.weight"]
        for name in (f"encoder.layers.{layer}" for layer in range(LAYERS)):
            memory = self._feed_forward(self._attend(memory, places, memory, places, f"{name}.self_attn"), name)
        x = tf.zeros_like(memory[:, :1]) + np.zeros_like(queries)
        for name in (f"decoder.layers.{layer}" for layer in range(LAYERS)):
            x = self._attend(x, queries, x, queries, f"{name}.self_attn")
            x = self._feed_forward(self._attend(x, queries, memory, places, f"{name}.encoder_attn"), name)
        return self._norm(x, "decoder.layernorm")

    def _attend(self, x, places, source, source_places, name):
        def by_head(values, projection):
            split = tf.reshape(
                self._dense(values, f"{name}.{projection}"), (-1, values.shape[1], HEADS, WIDTH // HEADS)
            )
            return tf.transpose(split, (0, 2, 1, 3))

        query, key = by_head(x + places, "q_proj"), by_head(source + source_places, "k_proj")
        attention = tf.nn.softmax(tf.matmul(query * (WIDTH // HEADS) ** -0.5, key, transpose_b=True))
        mixed = tf.reshape(tf.transpose(attention @ by_head(source, "v_proj"), (0, 2, 1, 3)), (-1, x.shape[1], WIDTH))
        return self._norm(x + self._dense(mixed, f"{name}.out_proj"), f"{name}_layer_norm")

    def _feed_forward(self, x, name):
        hidden = tf.nn.relu(self._dense(x, f"{name}.fc1"))
        return self._norm(x + self._dense(hidden, f"{name}.fc2"), f"{name}.final_layer_norm")

    def _conv(self, x, name, batch_norm, stride=1):
        gamma, beta, mean, variance = (
            self._weights[f"{batch_norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + 1e-5)
        kernel = self._weights[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
        return tf.nn.bias_add(
            tf.nn.conv2d(x, kernel, stride, _border(len(kernel) // 2), name=name), beta - mean * scale
        )

    def _dense(self, x, name):
        return tf.matmul(x, self._weights[f"{name}.weight"].squeeze().T, name=name) + self._weights[f"{name}.bias"]

    def _norm(self, x, name):
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        scaled = centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-5)
        return scaled * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]


def _border(size):
    return [[0, 0], [size, size], [size, size], [0, 0]]


def _positions(rows, columns):
    """Sines and cosines of each place's row and column."""
    angles = 2 * np.pi * (np.mgrid[:rows, :columns].reshape(2, -1).T + 1) / (rows, columns)
    phases = angles[..., None] / 10_000 ** np.linspace(0, 1, WIDTH // 4, endpoint=False)
    return np.float32(np.stack([np.sin(phases), np.cos(phases)], axis=-1).reshape(-1, WIDTH))
