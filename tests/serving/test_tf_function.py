import gc
import threading

import numpy as np
import pytest

from tests.models import assert_same, infer, noise, python
from tests.serving import graphs
from tests.tf.helpers import tf
from trtkit import (
    Activation,
    CpuRunner,
    FeedError,
    NoGpuError,
    OptionError,
    RunError,
    Runner,
    TensorSpec,
    as_tf_function,
)

IMAGES = noise(6, 3, 16, 16)


@pytest.fixture(scope="module")
def graph():
    return graphs.batched_classifier(on_new_shape="error")


@pytest.fixture(scope="module")
def classify(graph):
    with as_tf_function(CpuRunner(graph)) as function:
        yield function


@pytest.fixture(scope="module")
def logits(graph):
    return infer(CpuRunner(graph), image=IMAGES)["logits"]


def arrays(tensors):
    return {name: np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype) for name, tensor in tensors.items()}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-2)


def test_it_runs_eagerly_traced_and_in_a_dataset(graph, graph_runner, logits):
    with as_tf_function(graph_runner(graph)) as classify:
        for call in (classify, tf.function(classify), tf.function(lambda image: classify(image=image))):
            assert_close(call(tf.constant(IMAGES))["logits"], logits)
        assert_close(classify({"image:0": IMAGES})["logits"], logits)
        dataset = tf.data.Dataset.from_tensor_slices(IMAGES).batch(4).repeat(20).map(classify, num_parallel_calls=8)
        assert dataset.element_spec == {"logits": tf.TensorSpec([None, 5])}
        assert_close(np.concatenate([batch["logits"] for batch in dataset]), np.tile(logits, (20, 1)))


def test_static_shapes_allow_for_a_build_for_new_shapes(logits):
    with as_tf_function(CpuRunner(graphs.classifier())) as classify:
        images = tf.data.Dataset.from_tensor_slices(IMAGES)
        assert images.batch(1, drop_remainder=True).map(classify).element_spec["logits"].shape == [1, 5]
        dataset = images.batch(6).map(classify)
        assert dataset.element_spec["logits"].shape.as_list() == [None, 5]
        assert_close(next(iter(dataset))["logits"], logits)


@pytest.mark.parametrize(
    ("make", "feeds"),
    [
        (graphs.assorted, [graphs.assorted_feed()]),
        (graphs.detector, [graphs.detector_feed(0), graphs.detector_feed(3)]),
        (graphs.reader, [graphs.reader_feed(b"1", b"2"), graphs.reader_feed(b"0.125")]),
    ],
)
def test_awkward_tensors_pass_unchanged(make, feeds):
    runner = CpuRunner(make())
    with as_tf_function(runner) as function:
        for feed in feeds:
            expected, tensors = runner.infer(feed), {name: tf.constant(array) for name, array in feed.items()}
            parallel = tf.data.Dataset.from_tensors(tensors).repeat(16).map(function, num_parallel_calls=16)
            for outputs in (function(feed), function(tensors), tf.function(function)(tensors), *parallel):
                for name, array in arrays(outputs).items():
                    np.testing.assert_array_equal(array, expected[name], strict=True)
                assert outputs.keys() == expected.keys()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, x: f(imgae=x), "Did you mean 'image'"),
        (lambda f, x: f({}), "lacks 'image'"),
        (lambda f, x: f(x, image=x), "by name"),
        (lambda f, x: f(tf.cast(x, tf.float64)), r"tf.cast\(value, tf.float32\)"),
        (lambda f, x: f(np.float64(IMAGES)), "float64"),
        (lambda f, x: f(x[0]), "Add the batch axis"),
        (lambda f, x: f(x[:, :2]), r"shape \[\?, 2, 16, 16\], but the model takes \[\?, 3, 16, 16\]"),
        (lambda f, x: f(tf.RaggedTensor.from_tensor(x)), "dense"),
    ],
)
def test_a_wrong_feed_fails_while_tracing(classify, call, message):
    with pytest.raises(FeedError, match=message):
        tf.function(lambda x: call(classify, x)).get_concrete_function(tf.TensorSpec([None, 3, 16, 16]))


def test_an_open_size_is_checked_while_running(classify):
    function = tf.function(classify, input_signature=[tf.TensorSpec(None)])
    with pytest.raises(tf.errors.InvalidArgumentError, match="axis 1 must have size 3, not 2"):
        function(IMAGES[:, :2])


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_it_refuses_a_gradient_but_lets_a_head_train(classify, logits, wrap):
    image, weight = tf.constant(IMAGES), tf.Variable(2.0)

    def gradient(loss, source):
        with tf.GradientTape() as tape:
            tape.watch(source)
            value = wrap(loss)(image)
        return tape.gradient(value, source)

    with pytest.raises(RunError, match="no gradient"):
        gradient(lambda x: tf.reduce_sum(classify(x)["logits"]) + tf.reduce_sum(x), image)
    head = gradient(lambda x: tf.reduce_sum(weight * tf.stop_gradient(classify(x)["logits"])), weight)
    assert_close(head, logits.sum())


def test_a_session_runs_it(classify, logits):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        assert_close(session.run(classify(IMAGES))["logits"], logits)


def test_a_tensorflow_segment_runs_while_calls_hold_all_of_tensorflows_threads():
    code = """
        import faulthandler, os
        os.environ["TF_NUM_INTEROP_THREADS"] = os.environ["TF_NUM_INTRAOP_THREADS"] = "2"
        faulthandler.dump_traceback_later(120, exit=True)
        from tests.serving import graphs
        from tests.tf.helpers import tf, traced
        from trtkit import CpuRunner, TfRunner, as_tf_function

        source = traced(lambda text, suffix: {"score": tf.strings.to_number(text + suffix)[:1] * 0},
                        text=tf.TensorSpec([None], tf.string), suffix=tf.TensorSpec([], tf.string))
        for runner in CpuRunner(graphs.reader()), TfRunner(source):
            with as_tf_function(runner) as read:
                score = lambda _: read(text=tf.constant([b"0"]), suffix=tf.constant(b"0"))["score"]
                at_once = lambda: tf.stack(list(map(score, range(16))))
                mapped = lambda: tf.data.Dataset.range(16).map(score, num_parallel_calls=16).batch(16).get_single_element()
                found = [tf.function(at_once)().numpy(), mapped().numpy(), tf.function(mapped)().numpy()]
                with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                    found += session.run([at_once(), mapped()])
                print(sum((scores == 0).sum() for scores in found))
    """
    assert python(code).split() == ["80", "80"]


def test_it_refuses_xla(classify):
    with pytest.raises(RunError, match="jit_compile=False"):
        tf.function(classify, jit_compile=True)(IMAGES)


@pytest.mark.parametrize(
    "use",
    [
        lambda f, x: f(x)["logits"],
        lambda f, x: tf.function(f)(x)["logits"],
        lambda f, x: tf.cond(x[0, 0, 0, 0] > 0, lambda: f(x)["logits"], lambda: tf.zeros([1, 5])),
        lambda f, x: tf.data.Dataset.from_tensors(x).map(f).get_single_element()["logits"],
    ],
)
def test_it_refuses_a_saved_model(classify, use, tmp_path):
    module = tf.Module()
    module.serve = tf.function(lambda x: use(classify, x), input_signature=[tf.TensorSpec([1, 3, 16, 16])])
    module.serve(IMAGES[:1])
    with pytest.raises(ValueError, match="ExportTriton"):
        tf.saved_model.save(module, str(tmp_path))


def test_it_runs_in_a_keras_model(classify, logits):
    keras = pytest.importorskip("keras")
    image = keras.Input((3, 16, 16))
    features = keras.layers.Lambda(lambda x: tf.stop_gradient(classify(x)["logits"]))(image)
    network = keras.Model(image, keras.layers.Dense(1, kernel_initializer="ones")(features))
    network.compile(keras.optimizers.SGD(1e-5), "mse", jit_compile=False)
    assert_close(network.predict(IMAGES, verbose=0), logits.sum(1, keepdims=True))
    losses = network.fit(IMAGES, np.zeros(6), epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]


class Doubler(Runner):
    def __init__(self):
        super().__init__()
        self.is_open, self.began, self.may_end = False, threading.Event(), threading.Event()
        self.may_end.set()

    def _activate(self, cleanup):
        def run(feed):
            self.began.set()
            self.may_end.wait()
            return {"y": feed["x"] * 2}

        self.is_open = True
        cleanup.callback(setattr, self, "is_open", False)
        return Activation({"x": TensorSpec(np.int64, ())}, {"y": TensorSpec(np.int64, ())}, run)


def test_a_dataset_keeps_the_runner_open_and_nothing_else_does():
    dataset = tf.data.Dataset.range(3).map(as_tf_function(Doubler()))
    as_tf_function(unused := Doubler())(1)
    gc.collect()
    assert [int(element["y"]) for element in dataset] == [0, 2, 4]
    assert not unused.is_open


def test_closing_waits_for_a_call_and_fails_later_ones():
    function = as_tf_function(runner := Doubler())
    dataset, results = tf.data.Dataset.range(3).map(function), []
    runner.may_end.clear()
    call = threading.Thread(target=lambda: results.append(arrays(function(4))))
    call.start()
    runner.began.wait()
    function.close()
    was_open = runner.is_open
    runner.may_end.set()
    call.join()
    assert was_open and not runner.is_open
    assert_same({"y": np.array(8)}, results[0])
    with pytest.raises(RunError, match="closed"):
        function(1)
    with pytest.raises(tf.errors.OpError, match="closed"):
        list(dataset)


def test_python_exits_while_a_dataset_prefetches():
    code = """
        import tensorflow as tf
        from tests.serving.test_tf_function import Doubler
        from trtkit import as_tf_function
        double = as_tf_function(Doubler())
        elements = iter(tf.data.Dataset.range(10**9).map(double, num_parallel_calls=4).prefetch(300))
        print(int(next(elements)["y"]))
    """
    assert python(code) == "0"


def test_every_op_is_pinned_to_the_cpu(classify, caplog):
    traced = tf.function(lambda x: classify(x)).get_concrete_function(tf.TensorSpec([1, 3, 16, 16]))
    own = [op for op in traced.graph.get_operations() if op.type not in ("Placeholder", "Identity", "NoOp")]
    assert {op.device.rpartition("device:")[2] for op in own} == {"CPU:0"}
    assert not caplog.records


def test_a_graph_needs_a_gpu(graph, without_gpu):
    with pytest.raises(NoGpuError):
        as_tf_function(graph)
    with pytest.raises(OptionError, match="TrtGraph"):
        as_tf_function("model.trtkit")
