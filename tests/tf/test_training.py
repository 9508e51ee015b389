"""What training leaves in a frozen graph."""

import contextlib

import numpy as np
import pytest

from tests.models import infer, noise
from trtkit import ConversionError, CpuRunner, CreateTrtGraph, LoadFrozenGraph, OptionError, TfRunner

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
X = noise(1, 3, 3, 4)


@contextlib.contextmanager
def building(*, tf1=True):
    v1.disable_control_flow_v2() if tf1 else None
    try:
        with tf.Graph().as_default() as graph:
            yield graph, v1.placeholder(tf.float32, (None, 3, 3, 4), "x")
    finally:
        v1.enable_control_flow_v2()


def run(graph, **feed):
    with v1.Session(graph=graph) as session:
        session.run([variable.initializer for variable in graph.get_collection("variables")])
        return session.run("y:0", {f"{name}:0": value for name, value in {"x": X, **feed}.items()})


def assert_gives(expected, graph_def, *, convert=False, **options):
    graph = LoadFrozenGraph(graph_def, **options)()
    assert (list(graph.inputs), list(graph.outputs)) == (["x"], ["y"])
    for runner in [TfRunner(graph), *([CpuRunner(CreateTrtGraph(graph))] if convert else [])]:
        np.testing.assert_allclose(infer(runner, x=X)["y"], expected, atol=1e-5)
    return {node.op for node in graph.graph_def.node}


def batch_norm(x, training):
    moments = () if training else (noise(4, seed=1), np.abs(noise(4, seed=2)))
    return v1.nn.fused_batch_norm(x, noise(4), noise(4, seed=3), *moments, is_training=training)[0]


def old_dropout(x, keep):
    return x / keep * tf.floor(keep + (tf.random.uniform(tf.shape(x)) * (tf.constant(1.0) - 0.0) + 0.0))


@pytest.mark.parametrize(
    ("name", "default", "tf1"),
    [("is_training", None, True), ("keras_learning_phase", False, True), ("Placeholder", True, False)],
)
def test_a_training_flag_is_settled(name, default, tf1):
    with building(tf1=tf1) as (graph, x), tf.device("/job:ps/GPU:1"):
        flag = v1.placeholder(tf.bool, name=name) if default is None else v1.placeholder_with_default(default, (), name)

        def train():
            return tf.cond(flag, lambda: tf.nn.dropout(batch_norm(x, True), 0.5), lambda: x)

        tf.nn.relu(tf.cond(flag, train, lambda: batch_norm(x, False)), "y")
    with building() as (plain, x):
        tf.nn.relu(batch_norm(x, False), "y")
    ops = assert_gives(run(plain), graph.as_graph_def(), convert=True)
    assert not ops & {"Switch", "Merge", "If", "StatelessIf", "RandomUniform"}
    kept = LoadFrozenGraph(graph.as_graph_def(), inputs=["x", name])
    np.testing.assert_allclose(infer(TfRunner(kept), x=X, **{name: False})["y"], run(plain), atol=1e-5)


def test_a_flag_that_means_inference_and_one_that_means_neither(caplog):
    with building() as (graph, x):
        keep = tf.cond(v1.placeholder(tf.bool, (), "is_test"), lambda: 1.0, lambda: 0.5)
        y = old_dropout(x, keep)
        tf.identity(tf.cond(v1.placeholder(tf.bool, (), "negate"), lambda: -y, lambda: y), "y")
    assert list(LoadFrozenGraph(graph.as_graph_def())().inputs) == ["x", "negate"]
    assert "'is_test' picks training against inference, and is set to True" in caplog.text
    assert_gives(-X, graph.as_graph_def(), constants={"negate:0": True})


def test_an_unclear_flag_needs_a_value():
    with building() as (graph, x):
        tf.add(x, tf.cast(v1.placeholder(tf.bool, (), "is_training"), tf.float32), "y")
    with pytest.raises(ConversionError, match=r"constants={'is_training': False}"):
        LoadFrozenGraph(graph.as_graph_def())()
    assert_gives(X, graph.as_graph_def(), constants={"is_training": False})
    for wrong, message in [({"training": 0}, "Did you mean"), ({"is_training": "no"}, "Give a bool")]:
        with pytest.raises(OptionError, match=message):
            LoadFrozenGraph(graph.as_graph_def(), constants=wrong)()


@pytest.mark.parametrize("dropout", [old_dropout, tf.nn.dropout, lambda x, keep: v1.nn.dropout(x, keep_prob=keep)])
def test_dropout(dropout):
    with building() as (fed, x):
        tf.tanh(dropout(x, v1.placeholder(tf.float32, (), "amount")), "y")
    assert "RandomUniform" not in assert_gives(np.tanh(X), fed.as_graph_def())
    assert list(LoadFrozenGraph(fed.as_graph_def(), inputs=["x", "amount"])().inputs) == ["x", "amount"]
    with building() as (wired, x):
        tf.tanh(dropout(x, 0.3), "y")
    with pytest.raises(ConversionError, match='dropout="remove"'):
        LoadFrozenGraph(wired.as_graph_def())()
    assert_gives(np.tanh(X), wired.as_graph_def(), dropout="remove")
    assert (infer(TfRunner(LoadFrozenGraph(wired.as_graph_def(), dropout="keep")), x=X)["y"] == 0).any()


@pytest.mark.parametrize("resource", [False, True])
def test_what_freezing_leaves_of_moving_averages(resource):
    with building() as (graph, x):
        mean = v1.Variable(noise(4), name="mean", use_resource=resource)

        def train():
            with tf.control_dependencies([v1.assign_sub(mean, tf.reduce_mean(x, (0, 1, 2)))]):
                return x - tf.reduce_mean(x)

        tf.identity(tf.cond(v1.placeholder(tf.bool, (), "phase_train"), train, lambda: x - mean), "y")
    frozen = v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["y"])
    with tf.Graph().as_default():
        next(node for node in frozen.node if node.name == "mean").CopyFrom(
            tf.constant(noise(4), name="mean").op.node_def
        )
    assert_gives(run(graph, phase_train=False), frozen)
    assert_gives(run(graph, phase_train=True), frozen, constants={"phase_train": True})


def test_batch_statistics_stay(caplog):
    with building() as (graph, x):
        tf.identity(batch_norm(x, True), "y")
    assert_gives(run(graph), graph.as_graph_def(), convert=True)
    assert "statistics of each batch" in caplog.text


def test_checks_summaries_and_losses_need_no_labels():
    with building() as (graph, x):
        labels = v1.placeholder(tf.int32, (None,), "labels")
        logits = tf.debugging.check_numerics(tf.reduce_mean(x, (1, 2)), "logits")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits), name="loss")
        v1.summary.scalar("loss", loss)
        with tf.control_dependencies([v1.assert_non_negative(labels), v1.assert_less(x, 99.0), tf.print(x[0, 0, 0])]):
            tf.nn.softmax(v1.Print(logits, [labels]), name="y")
    assert_gives(run(graph, labels=[1]), graph.as_graph_def(), convert=True)
    with pytest.raises(ConversionError, match="outputs="):
        LoadFrozenGraph(v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["loss"]))()
