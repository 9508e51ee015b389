import copy
import dataclasses
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import trtkit
from tests.models import convnet, noise
from trtkit import CreateTrtGraph, LoadFrozenGraph, LoadKeras, LoadOnnx, OptionError, SaveOnnx, ShapeRange


@pytest.fixture
def path(tmp_path):
    onnx.save(convnet(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_shared_loader_runs_once_across_chains_and_threads(path, tmp_path):
    calls = []

    def slow_path():
        calls.append(1)
        time.sleep(0.1)
        return path

    shared = LoadOnnx(slow_path)
    chains = [SaveOnnx(shared, tmp_path / f"{index}.onnx") for index in range(6)]
    with ThreadPoolExecutor(6) as pool:
        values = list(pool.map(lambda chain: chain(), chains))
    assert calls == [1]
    assert all(value is shared() for value in values)


@pytest.mark.parametrize("through_function", [False, True])
def test_a_chain_runs_again_only_when_its_file_changes(path, through_function):
    chain = CreateTrtGraph((lambda: LoadOnnx(path)()) if through_function else LoadOnnx(path))
    first = chain()
    assert chain() is first
    onnx.save(convnet(seed=5), path)
    assert chain().plans != first.plans


def test_a_rewrite_that_keeps_the_size_and_time_is_noticed(path):
    loader, before = LoadOnnx(path), path.stat()
    for seed in range(20):
        onnx.save(convnet(seed=seed), path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert loader() == convnet(seed=seed)


def test_a_failure_is_not_remembered(tmp_path):
    loader = LoadOnnx(tmp_path / "late.onnx")
    with pytest.raises(trtkit.FileError):
        loader()
    onnx.save(convnet(), tmp_path / "late.onnx")
    assert loader() == convnet()
    (tmp_path / "late.onnx").unlink()
    with pytest.raises(trtkit.FileError, match="does not exist"):
        loader()


def test_a_saver_writes_its_file_again_without_rerunning_what_follows(tmp_path):
    chain = CreateTrtGraph(SaveOnnx(convnet(), tmp_path / "saved.onnx"))
    first = chain()
    (tmp_path / "saved.onnx").unlink()
    assert chain() is first
    assert onnx.load(tmp_path / "saved.onnx") == convnet()


def test_a_source_is_never_changed():
    source = convnet("N,3,H,W")
    before = source.SerializeToString()
    CreateTrtGraph(source, precision="FP16", exclude=["Flatten"])()
    assert source.SerializeToString() == before


def test_repr_is_the_call():
    calls = [
        "CreateTrtGraph(LoadFrozenGraph('a.pb', outputs=['y']), precision='FP16')",
        "CreateTrtGraph(LoadOnnx('a'), input_shapes={'x': ShapeRange(min=(1,), opt=(2,), max=(3,)), 'y': (4,)})",
        "SaveTrtGraph(LoadTrtGraph('a'), path='b')",
    ]
    for call in calls:
        assert repr(eval(call, {name: getattr(trtkit, name) for name in trtkit.__all__})) == call
    assert (
        repr(CreateTrtGraph(convnet(), data=[{"x": noise(9)}]))
        == "CreateTrtGraph(<ModelProto>, data=[{'x': <ndarray>}])"
    )


def test_a_loader_pickles_without_its_value(path):
    chain = CreateTrtGraph(LoadOnnx(path), precision="fp16")
    chain()
    assert len(pickle.dumps(chain)) < 2000
    for twin in (pickle.loads(pickle.dumps(chain)), copy.deepcopy(chain)):
        assert repr(twin) == repr(chain)
        assert twin().report == chain().report


def test_a_loader_is_immutable():
    exclude, shapes = ["Relu"], {"image": [1, 3, 8, 8]}
    loader = CreateTrtGraph(convnet("1,3,H,W"), exclude=exclude, input_shapes=shapes)
    exclude.clear()
    shapes["image"][2] = 9
    with pytest.raises(dataclasses.FrozenInstanceError):
        loader.precision = "FP16"
    assert loader().inputs["image"].shape == (1, 3, 8, 8)
    assert "relu" in [fallback.node for fallback in loader().report.fallbacks]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: CreateTrtGraph(m, precision="FP61"), "FP32, TF32, FP16"),
        (lambda m: CreateTrtGraph(m, minimum_segment_size=0), "at least 1"),
        (lambda m: CreateTrtGraph(m, on_new_shape="ignore"), "'build' or 'error'"),
        (lambda m: CreateTrtGraph(m, lower="no"), "True or False"),
        (lambda m: CreateTrtGraph(m, exclude=[3]), "list of names"),
        (lambda m: CreateTrtGraph(m, input_shapes=(1, 3)), "dict keyed by tensor name"),
        (lambda m: CreateTrtGraph(m, input_shapes={"x": (None, 3)}), "use ShapeRange"),
        (lambda m: CreateTrtGraph(m, input_shapes={"x": (-1, 3)}), "use ShapeRange"),
        (lambda m: CreateTrtGraph(m, input_shapes={"x": [(1, 3), (3,)]}), "mixes ranks"),
        (lambda m: CreateTrtGraph(m, input_shapes={"x": (1,), "x:0": (1,)}), "twice"),
        (lambda m: CreateTrtGraph(m, data=np.zeros(3)), "dict of arrays"),
        (lambda m: CreateTrtGraph("model.onnx"), "LoadOnnx"),
        (lambda m: CreateTrtGraph(lambda x: m), "needs arguments"),
        (lambda m: ShapeRange((2,), (1,), (3,)), "min <= opt <= max"),
        (lambda m: LoadOnnx(None), "must be a path"),
        (lambda m: LoadKeras(3), "must be a path"),
        (lambda m: LoadFrozenGraph(Path("a"), outputs=[]), "is empty"),
        (lambda m: trtkit.OnnxFromTf(m), "takes a TensorFlow model"),
        (lambda m: trtkit.TrtRunner(m), "CreateTrtGraph"),
    ],
)
def test_bad_options_raise_at_once(make, message):
    with pytest.raises(OptionError, match=message):
        make(convnet())


def test_a_loader_of_the_wrong_kind_is_named(path):
    with pytest.raises(OptionError, match="takes a TrtGraph, not ModelProto"), trtkit.CpuRunner(LoadOnnx(path)):
        pass


def test_asking_a_loader_for_its_values_attribute_says_to_call_it(path):
    with pytest.raises(AttributeError, match=r"call it to get its value, as in loader\(\)\.report"):
        _ = CreateTrtGraph(LoadOnnx(path)).report
