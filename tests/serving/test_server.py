"""Exported models on a real Triton server, which without a GPU runs them on CpuRunner."""

import queue
import time

import ml_dtypes
import numpy as np
import pytest

from tests.models import assert_same, infer, model, noise
from tests.serving import graphs
from tests.serving.server import serving, wait_for
from trtkit import CpuRunner, CreateTrtGraph, ExportTriton, ShapeRange, TrtRunner

EXPLICIT = "--model-control-mode=explicit"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("triton")


@pytest.fixture(scope="module")
def client(folder):
    with serving(folder, EXPLICIT) as client:
        yield client


@pytest.fixture
def load(client, folder, request):
    """Exports a graph under the test's name, edits its config, and loads it."""
    name = request.node.originalname

    def load(graph, edit=lambda text: text, **options):
        ExportTriton(graph, folder / "models", name, **{"cpu": True} | options)()
        config = folder / "models" / name / "config.pbtxt"
        config.write_text(edit(config.read_text("utf-8")), "utf-8")
        client.triton.load_model(name)
        return name

    yield load
    client.triton.unload_model(name)


def assert_served(client, name, graph, feed):
    served = client.infer(name, {key: np.atleast_1d(array) for key, array in feed.items()})
    expected = {key: np.atleast_1d(array) for key, array in infer(CpuRunner(graph), **feed).items()}
    assert served.keys() == expected.keys()
    for key, array in expected.items():
        assert (served[key].dtype, served[key].shape, served[key].tolist()) == (
            array.dtype,
            array.shape,
            array.tolist(),
        )
    return served


def test_a_classifier_takes_what_its_runner_takes(client, load):
    name = load(graph := graphs.classifier())
    for batch in (1, 3):
        assert_served(client, name, graph, {"image": noise(batch, 3, 16, 16)})


@pytest.mark.gpu
def test_it_runs_on_the_gpu(client, load):
    name, image = load(graph := graphs.classifier(), cpu=False), noise(1, 3, 16, 16)
    assert_same(infer(TrtRunner(graph), image=image), client.infer(name, {"image": image}), 1e-3)


def test_scalars_booleans_and_odd_names_pass(client, load):
    name, feed = load(graph := graphs.assorted()), graphs.assorted_feed()
    assert assert_served(client, name, graph, feed)["total"].shape == (1,)
    only = [client.api.InferRequestedOutput(graphs.ODD_OUTPUT)]
    assert list(client.infer(name, feed | {"gain": np.float32([1])}, outputs=only)) == [graphs.ODD_OUTPUT]
    assert "Traceback" not in client.log.read_text()


def test_a_detector_may_find_nothing(client, load):
    name = load(graph := graphs.detector())
    for found in (0, 3, 0):
        assert assert_served(client, name, graph, graphs.detector_feed(found))["chosen"].shape == (found, 3)


def test_bfloat16_passes(client, load):
    from tests.tf.helpers import tf, traced

    source = traced(lambda x, z: {"y": -x, "w": tf.tanh(z * z + 1)}, x=tf.TensorSpec([2, 2], tf.bfloat16), z=[2])
    x = np.array([[1.5, -3e30], [0, 7]], ml_dtypes.bfloat16)
    y = client.infer(load(CreateTrtGraph(source)), {"x": x, "z": noise(2)})["y"]
    assert (y.dtype, y.tolist()) == (x.dtype, (-x).tolist())


def test_a_bad_request_does_not_fail_its_batch(client, load):
    source = model(
        "(int64[N] index) => (float[N] y) { picked = Gather(table, index) a = Neg(picked) b = Abs(a) y = Neg(b) }",
        table=np.float32([10, 11, 12, 13]),
    )
    graph = CreateTrtGraph(source, input_shapes={"index": ShapeRange((1,), (2,), (4,))})
    patient = "dynamic_batching { max_queue_delay_microseconds: 20000000 }"
    name = load(graph, lambda text: text.replace("dynamic_batching { }", patient), max_batch_size=4)

    def together(*requests):
        answers = [queue.SimpleQueue() for _ in requests]
        for rows, answer in zip(requests, answers, strict=True):
            inputs = client.inputs({"index": np.int64(rows)[:, None]})
            client.triton.async_infer(name, inputs, lambda result, error, to=answer: to.put(result or error))
        got = [answer.get(timeout=60) for answer in answers]
        return [str(one) if isinstance(one, Exception) else one.as_numpy("y").tolist() for one in got]

    assert together([3], [0, 1], [2]) == [[[-13]], [[-10], [-11]], [[-12]]]
    first, bad, last = together([1], [99, 0], [2])
    assert (first, last) == ([[-11]], [[-12]])
    assert "99" in bad
    deadline = time.monotonic() + 30  # Triton counts a batch after it has answered
    while (batches := client.triton.get_inference_statistics(name).model_stats[0].execution_count) < 2:
        assert time.monotonic() < deadline
    assert batches == 2


def test_a_shape_outside_the_plan_is_the_clients_error(client, load):
    name = load(graph := graphs.batched_classifier(on_new_shape="error"))
    with pytest.raises(client.Error, match=r"INVALID_ARGUMENT.*outside those planned"):
        client.infer(name, {"image": noise(9, 3, 16, 16)})
    assert_served(client, name, graph, {"image": noise(8, 3, 16, 16)})


def test_it_never_takes_the_cpu_unasked(client, load, without_gpu):
    graph = graphs.classifier()
    with pytest.raises(client.Error, match="no GPUs are available"):
        load(graph, cpu=False)
    with pytest.raises(client.Error, match="found no GPU"):
        load(graph, lambda text: text.replace("instance_group { kind: KIND_GPU }", "# KIND_CPU"), cpu=False)
    with pytest.raises(client.Error, match="NoGpuError"):
        load(graph, lambda text: text + "instance_group { kind: KIND_MODEL }", cpu=False)


def test_a_config_that_does_not_suit_the_version_is_refused(client, load):
    with pytest.raises(client.Error, match=r"exported\.pbtxt"):
        load(graphs.classifier(), lambda text: text.replace("FP32", "INT32"))


@pytest.fixture(scope="module")
def reader():
    """Its strings are on ONNX Runtime, since TensorFlow does not run under NumPy 1."""
    source = model(
        """(string[2] text, string suffix) => (float[2] score, string[2] joined, string[?] large) {
            numbers = Cast<to=1>(text)
            a = Mul(numbers, numbers)
            b = Tanh(a)
            score = Add(b, numbers)
            joined = StringConcat(text, suffix)
            keep = Greater(score, ten)
            large = Compress<axis=0>(text, keep)
        }""",
        opset=20,
        ten=np.float32(10),
    )
    return CreateTrtGraph(source)()


def test_strings_are_refused_where_the_server_would_garble_them(client, load, reader):
    with pytest.raises(client.Error, match="garbles strings"):
        load(reader)


def test_a_mixed_graph_takes_and_gives_strings(reader, tmp_path):
    ExportTriton(reader, tmp_path / "models", "reader", cpu=True)()
    with serving(tmp_path, numpy_1=True) as client:

        def read(*texts):
            feed = {"text": np.array(texts, object), "suffix": np.array(["é".encode()], object)}
            return {name: array.tolist() for name, array in client.infer("reader", feed).items()}

        with pytest.raises(client.Error, match="ONNX Runtime failed"):
            read(b"one", b"two")
        assert read(b"0", b"20") == {"score": [0, 21], "joined": ["0é".encode(), "20é".encode()], "large": [b"20"]}
        assert read(b"1", b"2")["large"] == []


def test_a_polling_server_takes_each_version_once(tmp_path):
    with serving(tmp_path, "--model-control-mode=poll", "--repository-poll-secs=1") as client:
        for version in ("1", "2"):
            graph = ExportTriton(graphs.classifier(int(version)), tmp_path / "models", "net-1.0", cpu=True)()
            wait_for(lambda version=version: client.triton.is_model_ready("net-1.0", version))
            assert_served(client, "net-1.0", graph, {"image": noise(1, 3, 16, 16)})
        log = client.log.read_text()
    assert (log.count("loading: net-1.0:1"), log.count("loading: net-1.0:2"), log.count("failed")) == (1, 1, 0)
