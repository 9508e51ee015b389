import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from tests.models import model, python
from trtkit import Comparator, DataLoader, FeedError, FileError, OnnxRunner, OptionError, ShapeRange, TensorSpec
from trtkit.data import check_data, count_feeds, iterate_feeds
from trtkit.watch import recording

X = {"x": TensorSpec("float32", (None, 2))}
XY = X | {"y": TensorSpec("int32", (None,))}
ROWS = np.arange(12, dtype="float32").reshape(6, 2)


def read(data, inputs=X, planned=None, name="x"):
    feeds = list(iterate_feeds(data, inputs, planned))
    assert count_feeds(data, inputs, planned) in (None, len(feeds))
    assert all(feed[name].dtype == inputs[name].dtype for feed in feeds if inputs)
    return [feed[name].tolist() for feed in feeds]


@pytest.mark.parametrize("data", [3, None, b"a.npz", ROWS, ""])
def test_wrong_kinds_raise_at_once(data):
    with pytest.raises(OptionError, match="data must be"):
        check_data(data)


def test_checking_reads_and_imports_nothing():
    code = """
        import sys, trtkit, trtkit.data
        trtkit.data.check_data("missing"), trtkit.data.check_data(trtkit.ImageFolder("missing"))
        print({"PIL", "tensorflow", "onnx"} & set(sys.modules))
    """
    assert python(code) == "set()"


def test_iterables():
    assert read({"x:0": ROWS}) == read([ROWS]) == read(iter([(ROWS, "label")])) == [ROWS.tolist()]
    assert [count_feeds(data) for data in ({"x": 1}, [{}, {}], iter([{}]), DataLoader(7), "missing")] == [
        1,
        2,
        None,
        7,
        None,
    ]
    with pytest.raises(FeedError, match="data is empty"):
        read([])
    with pytest.raises(FeedError, match="the model has several: 'x', 'y'"):
        read([ROWS], XY)
    with pytest.raises(FeedError, match="no runner declares one"):
        read([ROWS], {})


def test_datasets():
    tf = pytest.importorskip("tensorflow")
    labels, slices = np.arange(6, dtype="int32"), tf.data.Dataset.from_tensor_slices
    for elements in ROWS, {"x": ROWS}, (ROWS, labels), ({"x": ROWS}, labels, labels):
        assert read(slices(elements).batch(4)) == [ROWS[:4].tolist(), ROWS[4:].tolist()]
    assert read(slices(((ROWS, labels), labels)).batch(6), XY, name="y") == [labels.tolist()]
    assert list(iterate_feeds(slices([b"a.npy"]), {"x": TensorSpec(object, ())})) == [{"x": b"a.npy"}]
    assert (count_feeds(slices(ROWS)), count_feeds(slices(ROWS).filter(lambda _: True))) == (6, None)
    with pytest.raises(OptionError, match=r"take\(n\)"):
        check_data(slices(ROWS).repeat())


def test_a_folder_is_read_in_natural_order_and_compared(tmp_path):
    (tmp_path / "more").mkdir()
    np.savez(tmp_path / "feed1.npz", **{"x:0": ROWS[:1]})
    (tmp_path / "Feed2.JSON").write_text("[[2, 3]]", "utf-8-sig")
    (tmp_path / "feed10.jsonl").write_text('{"x": [[4, 5]]}\r\n\r\n[[6, 7]]', "utf-8-sig")
    np.save(tmp_path / "more/a.npy", ROWS[4:5].astype(">f4"))
    np.savez_compressed(tmp_path / "more/b.npz", ROWS[5:])
    (tmp_path / "more/up").symlink_to(tmp_path)
    for stray in "._feed1.npz", "README.txt":
        (tmp_path / stray).write_text("stray")
    assert read(tmp_path) == read(str(tmp_path)) == ROWS[:, None].tolist()
    assert read([tmp_path / "more/b.npz", {"x": ROWS[:1]}]) == [[[10, 11]], [[0, 1]]]
    relu = model("(float[?,2] x) => (float[?,2] y) { y = Relu(x) }")
    assert Comparator().run([OnnxRunner(relu), OnnxRunner(relu)], tmp_path)


@pytest.mark.parametrize(
    ("saved", "shape", "batches", "expected"),
    [
        ((6, 2), (None, 2), None, [(6, 2)]),
        ((6, 2), None, None, [(6, 2)]),
        ((2, 3, 2), (None, 2), None, [(3, 2)] * 2),
        ((6, 2), (2, 2), None, [(2, 2)] * 3),
        ((6, 2), (None, 2), (1, 4), [(4, 2), (2, 2)]),
        ((6, 2), (None, 2), (1, 8), [(6, 2)]),
        ((12,), (), None, [()] * 12),
    ],
)
def test_npy_stacks(tmp_path, saved, shape, batches, expected):
    np.save(tmp_path / "x.npy", np.asfortranarray(ROWS.reshape(saved)))
    planned = batches and {"x": [ShapeRange.covering([(batch, 2) for batch in batches])]}
    found = read(tmp_path / "x.npy", {"x": TensorSpec("float32", shape)}, planned)
    assert list(map(np.shape, found)) == expected
    assert np.concatenate(found, axis=None).tolist() == list(range(12))


@pytest.mark.parametrize(("save", "file"), [(np.save, "x.npy"), (np.savez, "x.npz")])
def test_numpy_dtypes(tmp_path, save, file):
    path = tmp_path / file
    save(path, ROWS.astype(ml_dtypes.bfloat16))
    assert read(path, {"x": TensorSpec(ml_dtypes.bfloat16, (6, 2))}) == [ROWS.tolist()]
    for array, error, message in [
        (ROWS.astype(ml_dtypes.bfloat16), FeedError, "raw 16-bit"),
        (ROWS.astype(float), FeedError, "has dtype float64"),
        (ROWS.astype(object), FileError, "Python objects"),
    ]:
        save(path, array)
        with pytest.raises(error, match=f"{file}.*{message}"):
            read(path)


@given(st.sampled_from(["float16", "float32", "int8", "int64", "uint64", "bool"]).flatmap(lambda t: arrays(t, (2, 3))))
def test_json_round_trips(tmp_path, array):
    (tmp_path / "x.json").write_text(json.dumps([{"x": array.tolist()}] * 2))
    found = read(tmp_path / "x.json", {"x": TensorSpec(array.dtype, array.shape)})
    np.testing.assert_array_equal(np.array(found, array.dtype), [array, array])


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("a.npz", "", "may be damaged"),
        ("a.npy", "not an array", "may be damaged"),
        ("a.csv", "1,2", "suffix is not known"),
        ("a.json", '{"x": ', "line 1 column 7"),
        ("a.json", "[]", "holds no feed"),
        ("a.json", '{"xx": [[1, 2]]}', "Did you mean 'x'"),
        ("a.json", '{"x": [[1, 2], [3]]}', "not an array"),
        ("a.json", '{"x": [[1, null]]}', r"cannot hold None at \[0, 1\]"),
        ("a.json", '{"x": [[1, "2"]]}', "cannot hold"),
        ("a.json", '[{"x": [[1, 2]]}, {"x": [[1, 1e99]]}]', "Feed 1: .*cannot hold"),
        ("a.jsonl", "[[1, 2]]\n[[1, 2]\n", "line 2"),
        ("a.npz", None, "does not exist"),
    ],
)
def test_errors_name_the_file(tmp_path, file, content, message):
    if content is not None:
        (tmp_path / file).write_text(content)
    with pytest.raises((FileError, FeedError), match=f"{file}.*{message}"):
        read(tmp_path / file)


def test_a_conversion_watches_its_files(tmp_path):
    np.save(tmp_path / "a.npy", ROWS)
    with recording() as checks:
        read(tmp_path)
    assert all(check() for check in checks)
    np.save(tmp_path / "b.npy", ROWS)
    assert not all(check() for check in checks)


@pytest.mark.parametrize(("source", "count"), [("loader", 10_000), ("x.npy", 10_000), ("x.jsonl", 1000), ("", 500)])
def test_feeds_stream(tmp_path, source, count):
    shape, data = (16, 16, 1) if source else (64, 64, 3), tmp_path / source
    if source == "loader":
        data = DataLoader(count)
    elif source == "x.npy":
        np.save(data, np.zeros((count, *shape), "float32"))
    elif source == "x.jsonl":
        data.write_text(f"{np.zeros(shape).tolist()}\n" * count)
    else:
        for index in range(count):
            Image.new("RGB", (8, 8)).save(data / f"{index}.bmp")
    feeds = iterate_feeds(data, {"x": TensorSpec("float32", shape)}, {})
    next(feeds)  # imports, and the folder's listing
    tracemalloc.start()
    try:
        assert sum(1 for _ in feeds) == count - 1
        assert tracemalloc.get_traced_memory()[1] < 400_000
    finally:
        tracemalloc.stop()
