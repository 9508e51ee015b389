import logging
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtkit
from tests.models import assert_agrees, convnet, noise, python
from trtkit import CpuRunner, CreateTrtGraph, LoadOnnx, LoadTrtGraph, SaveTrtGraph, ShapeRange
from trtkit.fingerprint import fingerprint

# A value for each option that differs from its default.
OPTIONS = {
    "precision": "FP16",
    "input_shapes": {"image": ShapeRange((1, 3, 8, 8), (1, 3, 8, 8), (2, 3, 8, 8))},
    "data": [{"image": noise(2, 3, 8, 8)}],
    "minimum_segment_size": 1,
    "exclude": ["MatMul"],
    "lower": False,
    "on_new_shape": "error",
    "build_timeout": 999,
}


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTKIT_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache" / "engines-v1").glob("[!.]*"))


@pytest.fixture
def is_hit(entries, caplog):
    def convert(model, **options):
        caplog.clear()
        with caplog.at_level(logging.INFO, "trtkit"):
            CreateTrtGraph(model, **options)()
        return "from the cache" in caplog.text

    return convert


def retrained(model):
    weight = model.graph.initializer[0]
    weight.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name))
    return model


def test_every_option_is_in_the_key(is_hit, entries):
    model = convnet("N,3,8,8")
    assert [is_hit(model), is_hit(model, precision="fp32"), is_hit(model, cache=False)] == [False, True, False]
    assert not any(is_hit(model, **{name: value}) for name, value in OPTIONS.items())
    assert all(is_hit(model, **{name: value}) for name, value in OPTIONS.items())
    assert entries()[0].parent.stat().st_mode & 0o077 == 0


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=2) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=1), inner, max_size=2),
)


@given(values, values)
def test_different_values_have_different_fingerprints(a, b):
    assert (fingerprint(a) == fingerprint(b)) == (repr(a) == repr(b))


def test_what_has_no_fingerprint_is_an_error():
    assert (
        fingerprint(np.zeros(2, "int32")) != fingerprint(np.zeros(2, "float32")) != fingerprint(np.zeros((1, 2), "f"))
    )
    with pytest.raises(TypeError):
        fingerprint(object())


@pytest.mark.parametrize("external", [False, True])
def test_retrained_weights_at_the_same_path_get_a_new_engine(entries, tmp_path, graph_runner, external):
    path = tmp_path / "model.onnx"
    for model in (convnet, lambda: retrained(convnet())):
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(model(), path, save_as_external_data=external, location="data", size_threshold=0)
        os.utime(path, (0, 0))
        assert_agrees(model(), graph_runner(CreateTrtGraph(LoadOnnx(path))))
    assert len(entries()) == 2


@pytest.mark.parametrize("loader", ["LoadFrozenGraph", "LoadModel"])
def test_a_frozen_graph_is_found_by_its_bytes_without_tensorflow(entries, tmp_path, loader):
    tf = pytest.importorskip("tensorflow")
    code = """
        import sys
        sys.modules["tensorflow"] = None
        from trtkit import *
        try:
            print(CreateTrtGraph(globals()[sys.argv[2]](sys.argv[1]))().report.engines)
        except MissingPackageError:
            print("miss")
    """

    def write(factor):
        with tf.Graph().as_default() as graph:
            tf.nn.relu(tf.compat.v1.placeholder("float32", [2], "x") * factor, "y")
        (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())

    write(2)
    CreateTrtGraph(getattr(trtkit, loader)(tmp_path / "graph.pb"))()
    assert python(code, tmp_path / "graph.pb", loader) == "1"
    write(3)
    assert python(code, tmp_path / "graph.pb", loader) == "miss"


@pytest.mark.parametrize(("saved_model", "table"), [(False, False), (True, False), (True, True)])
def test_a_change_to_a_file_that_the_model_reads_gets_a_new_engine(entries, tmp_path, saved_model, table):
    tf = pytest.importorskip("tensorflow")
    file, path = tmp_path / "factor.txt", tmp_path / "model"
    on_cpu = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=on_cpu) as session:
        x = tf.compat.v1.placeholder("float32", [2], "x")
        if table:
            lines = tf.lookup.TextFileInitializer(str(file), tf.int64, -1, tf.float32, 0)
            factor = tf.lookup.StaticHashTable(lines, 0.0).lookup(tf.zeros([2], tf.int64))
        else:
            factor = tf.strings.to_number(tf.io.read_file(str(file)))
        y = tf.add(tf.nn.relu(x + 1), factor - 1, "y")
        if saved_model:
            builder = tf.compat.v1.saved_model.Builder(str(path))
            signatures = {"serving_default": tf.compat.v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
            builder.add_meta_graph_and_variables(
                session, ["serve"], signatures, main_op=tf.compat.v1.tables_initializer()
            )
            builder.save()
        else:
            path.write_bytes(graph.as_graph_def().SerializeToString())
    kept = CreateTrtGraph(trtkit.LoadModel(path), minimum_segment_size=1)
    for number in (2, 3):
        file.write_text(str(number))
        for loader in (CreateTrtGraph(trtkit.LoadModel(path), minimum_segment_size=1), kept):
            with CpuRunner(loader) as runner:
                assert runner.infer({"x": np.ones(2, "float32")})["y"].tolist() == [number + 1] * 2


def test_a_damaged_entry_is_rebuilt(is_hit, entries, caplog):
    is_hit(convnet())
    content = bytearray(entries()[0].read_bytes())
    content[len(content) // 2] ^= 1
    for damaged in (content, content[:100], b""):
        entries()[0].write_bytes(damaged)
        assert not is_hit(convnet()) and "damaged" in caplog.text
        assert is_hit(convnet())


def test_the_cache_is_bounded_and_never_shared(is_hit, entries, monkeypatch, caplog):
    is_hit(convnet())
    monkeypatch.setenv("TRTKIT_CACHE_GB", str(entries()[0].stat().st_size * 2.5 / 2**30))
    hits = [is_hit(convnet(), minimum_segment_size=size) for size in (1, 3, 2, 3, 1)]
    assert (hits, len(entries())) == ([False, True, False, True, False], 2)
    entries()[0].parent.chmod(0o777)
    assert not is_hit(convnet()) and "other users can write" in caplog.text


def test_a_build_for_a_new_shape_is_cached(entries):
    for _ in range(2):
        assert_agrees(convnet("N,3,8,8"), CpuRunner(CreateTrtGraph(convnet("N,3,8,8"))), [{"image": noise(3, 3, 8, 8)}])
        assert len(entries()) == 2


def test_processes_may_convert_at_once(is_hit, entries):
    code = "from tests.models import *; from trtkit import *; assert_agrees(convnet(), CpuRunner(CreateTrtGraph(convnet())))"
    children = [subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) for _ in range(3)]
    assert [child.wait() for child in children] == [0] * 3
    assert (len(entries()), is_hit(convnet())) == (1, True)


def test_a_kill_during_a_save_leaves_the_earlier_file(tmp_path):
    plans = SaveTrtGraph(CreateTrtGraph(convnet()), tmp_path / "model")().plans
    code = """
        import resource, signal, sys
        from trtkit import *
        graph = LoadTrtGraph(sys.argv[1])()
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (1, 1))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        SaveTrtGraph(graph, sys.argv[1])()
    """
    ended = subprocess.run([sys.executable, "-B", "-c", textwrap.dedent(code), tmp_path / "model"], check=False)
    assert ended.returncode == -signal.SIGXFSZ
    assert LoadTrtGraph(tmp_path / "model")().plans == plans
