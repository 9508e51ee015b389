import gzip
import io
import pickle
import resource
import signal
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.models import convnet, noise
from trtkit import Comparator, CpuRunner, CreateTrtGraph, DataLoader, FileError, FunctionRunner, OnnxRunner, RunResults

ODD = {
    "bfloat16": np.array([1.5, -2], ml_dtypes.bfloat16),
    "float8": np.array(3, ml_dtypes.float8_e5m2),
    "text": np.array([["é\0", b"\xff\0"], ["", "\ud800"]], object),
    "empty": np.zeros((0, 4), np.float32),
    "../<script>\n": np.arange(6).reshape(2, 3).T,
}


def saved(results):
    results.save(file := io.BytesIO())
    return file.getvalue()


def assert_identical(actual, expected):
    assert [(name, array.dtype, array.shape) for name, array in actual.items()] == [
        (name, array.dtype, array.shape) for name, array in expected.items()
    ]
    for name, array in expected.items():
        assert (
            actual[name].tolist() == array.tolist()
            if array.dtype == object
            else actual[name].tobytes() == array.tobytes()
        )


@given(
    st.lists(
        hnp.arrays(hnp.scalar_dtypes() | hnp.unicode_string_dtypes(), hnp.array_shapes(min_dims=0, min_side=0)),
        max_size=3,
    )
)
def test_any_arrays_come_back_as_they_were(arrays):
    outputs = {f"y{index}": array for index, array in enumerate(arrays)} | ODD
    loaded = RunResults.load(io.BytesIO(saved(RunResults([{}, outputs]))))
    assert len(loaded) == 2
    assert_identical(pickle.loads(pickle.dumps(loaded))[-1], outputs)


def test_format_1_still_loads():
    results = RunResults.load(Path(__file__).with_name("format1.results"))
    assert (results.runner, results.precision, len(results)) == ("results", "FP16", 1)
    assert_identical(results[0], ODD)


def test_golden_results_bring_their_precision_and_notice_other_feeds(tmp_path):
    RunResults.record(OnnxRunner(convnet())).save(tmp_path / "golden")
    golden, runner = RunResults.load(tmp_path / "golden"), CpuRunner(CreateTrtGraph(convnet(), precision="FP16"))
    new = RunResults.record(runner)
    assert Comparator().compare(golden, new)
    assert not Comparator().compare(golden, new, precision="FP32")
    other = Comparator().compare(golden, RunResults.record(runner, DataLoader(seed=1)))
    assert "recorded on different feeds" in other.failures[0].message


def test_results_outlive_their_file_and_stay_the_callers_own(tmp_path):
    path = tmp_path / "results"
    with gzip.open(path, "wb") as file:
        RunResults({"y": [1]}).save(file)
    with gzip.open(path) as file:
        results = RunResults.load(file)
    results.save(path)
    loaded = RunResults.load(path)
    loaded.save(path)
    RunResults({"y": [2]}).save(path)
    loaded[0]["y"][0] = 3
    assert [outputs["y"].tolist() for outputs in loaded[:]] == [[1]]


def test_recording_saving_loading_and_comparing_stream(tmp_path):
    tracemalloc.start()
    RunResults.record(FunctionRunner(dict), ({"x": np.ones(25_000, np.float32)} for _ in range(500))).save(
        tmp_path / "r"
    )
    assert Comparator().compare(RunResults.load(tmp_path / "r"), RunResults.load(tmp_path / "r")).iterations == 500
    assert tracemalloc.get_traced_memory()[1] < 4e6  # of 50 MB
    tracemalloc.stop()


def test_any_damage_is_noticed():
    content = saved(RunResults([{"y": noise(3)}] * 2))
    changed = [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in range(len(content))]
    for damaged in changed + [content[:at] for at in range(len(content))] + [content + b"\n"]:
        with pytest.raises(FileError):
            list(RunResults.load(io.BytesIO(damaged)))


def test_wrong_files_and_values_are_named(tmp_path):
    (tmp_path / "model").write_bytes(convnet().SerializeToString())
    (tmp_path / "newer").write_bytes(b"trtkit results 2\n")
    for name, message in (("model", "It is an ONNX model"), ("newer", "Upgrade trtkit"), ("none", "does not exist")):
        with pytest.raises(FileError, match=message):
            RunResults.load(tmp_path / name)
    with pytest.raises(FileError, match="'y' holds a dict"):
        RunResults({"y": np.array([{}])})


def test_a_full_disk_leaves_the_earlier_file(tmp_path):
    path, large = tmp_path / "results", RunResults({"y": noise(1 << 20)})
    RunResults({"y": [1]}).save(path)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, limits[1]))
    try:
        with pytest.raises(FileError, match="Cannot write"):
            large.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (list(tmp_path.iterdir()), RunResults.load(path)[0]["y"].tolist()) == ([path], [1])
