import dataclasses
import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

from tests.models import convnet, model, python, sandwich
from tests.serving import graphs
from tests.serving.server import client_module
from trtkit import (
    ConversionError,
    CreateTrtGraph,
    ExportTriton,
    FileError,
    LoadTrtGraph,
    OptionError,
    ShapeRange,
    TensorSpec,
    TrtGraph,
)
from trtkit.serving.config import asks_for_cpu, config_text
from trtkit.serving.ends import Ends


@pytest.fixture(scope="module")
def parse():
    """By Triton's own schema."""
    schema = client_module().model_config_pb2.ModelConfig
    return lambda text: text_format.Parse(text if isinstance(text, str) else text.read_text("utf-8"), schema())


@pytest.fixture(scope="module")
def first():
    return CreateTrtGraph(convnet())()


@pytest.fixture(scope="module")
def retrained():
    return CreateTrtGraph(convnet(seed=1))()


@pytest.fixture(scope="module")
def batched():
    return graphs.batched_classifier(on_new_shape="error")


def of_tensorrt(graph):
    """As the tensorrt package would have made it, but for the plan's bytes."""
    return TrtGraph(*graph.saved._replace(program=dataclasses.replace(graph.program, package="tensorrt")))


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def dims(tensors):
    return {tensor.name: list(tensor.dims) for tensor in tensors}


def test_it_writes_when_called_and_passes_the_graph_on(first, tmp_path, parse):
    export = ExportTriton(first, tmp_path / "models", "net", backend="python")
    assert not files(tmp_path)
    assert export() is first
    assert LoadTrtGraph(tmp_path / "models/net/1/model.trtkit")().plans == first.plans
    config = parse(tmp_path / "models/net/config.pbtxt")
    assert (config.name, config.backend, config.max_batch_size) == ("net", "python", 0)
    assert (dims(config.input), dims(config.output)) == ({"image": [1, 3, 16, 16]}, {"logits": [1, 5]})
    assert "KIND_GPU" in str(config.instance_group[0])
    written = files(tmp_path)
    shutil.rmtree(tmp_path / "models")
    export(), pickle.loads(pickle.dumps(export))()
    assert files(tmp_path) == written


@pytest.mark.parametrize(("most", "shape"), [(0, [-1, 3, 16, 16]), (8, [3, 16, 16])])
def test_one_plain_engine_is_a_plan(batched, tmp_path, parse, most, shape):
    ExportTriton(of_tensorrt(batched), tmp_path, "net", max_batch_size=most)()
    assert files(tmp_path).keys() == {"net/config.pbtxt", "net/1/exported.pbtxt", "net/1/model.plan"}
    assert [(tmp_path / "net/1/model.plan").read_bytes()] == batched.plans
    config = parse(tmp_path / "net/config.pbtxt")
    assert (config.backend, config.max_batch_size, dims(config.input)) == ("tensorrt", most, {"image": shape})
    assert config.HasField("dynamic_batching") == bool(most)


def converted(text, **options):
    return CreateTrtGraph(model(text), **options)()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: CreateTrtGraph(sandwich("middle = Relu(c)"), exclude="middle")(), "outside TensorRT"),
        (graphs.detector, "standby|pads"),
        (graphs.assorted, "cannot describe 'gain'"),
        (lambda: converted("(float[2] x, float[2] unused) => (float[2] y) { y = Relu(x) }"), "not just the model's"),
        (
            lambda: converted("(float[1,N] x) => (float[1,N] y, int64[2] size) { y = Relu(x) size = Shape(y) }"),
            "shape tensor",
        ),
    ],
)
def test_a_plan_is_written_only_where_it_is_all_that_runs(make, reason, tmp_path):
    graph = of_tensorrt(make())
    ExportTriton(graph, tmp_path, "net")()
    assert (tmp_path / "net/1/model.py").exists()
    with pytest.raises(OptionError, match=reason):
        ExportTriton(graph, tmp_path, "forced", backend="tensorrt")()


def test_builds_for_new_shapes_are_given_up_only_on_request(tmp_path, parse):
    graph = of_tensorrt(graphs.classifier())
    for backend, batch in ((None, -1), ("tensorrt", 1)):
        ExportTriton(graph, tmp_path, "net", backend=backend)()
        config = parse(tmp_path / "net/config.pbtxt")
        assert (config.backend, dims(config.output)) == (backend or "python", {"logits": [batch, 5]})


@given(st.text(min_size=1) | st.text("\"'\\#\n{}7é", min_size=1) | st.just('"KIND_CPU'))
def test_any_name_stays_text(parse, name):
    specs = {name: TensorSpec("bool", ())}
    text = config_text("net", Ends(specs, specs), backend="python", max_batch_size=0, cpu=False)
    assert dims(parse(text).input) == dims(parse(text).output) == {name: [1]}
    assert not asks_for_cpu(text)


def test_a_type_that_triton_lacks_is_refused():
    with pytest.raises(ConversionError, match="no type for 'z'"):
        config_text("net", Ends({"z": TensorSpec("complex64", (2,))}, {}), backend="python", max_batch_size=0, cpu=True)


@pytest.mark.parametrize(
    "options",
    [
        *({"name": name} for name in ("", "..", "a/b", "a\\b", "a b", "it's", "net(1)", "modèle", "net\n", 1)),
        *({"version": 0}, {"version": "1"}, {"max_batch_size": -1}, {"backend": "onnx"}, {"cpu": 1}),
        *({"cpu": True, "backend": "tensorrt"}, {"repository": None}, {"graph": "model.trtkit"}),
    ],
)
def test_bad_options_raise_at_once(options):
    with pytest.raises(OptionError):
        ExportTriton(**{"graph": lambda: None, "repository": "models", "name": "net"} | options)


def test_batching_needs_a_batch_axis(first, batched, tmp_path):
    shapes = {"x": ShapeRange((1, 2), (2, 2), (8, 2))}
    across = converted("(float[N,2] x) => (float[2,N] y) { y = Transpose(x) }", input_shapes=shapes)
    for graph, most, why in ((first, 2, "ShapeRange"), (batched, 9, "1 to 9"), (across, 8, "no batch axis")):
        with pytest.raises(OptionError, match=why):
            ExportTriton(graph, tmp_path, "net", max_batch_size=most)()
    assert not files(tmp_path)


def test_versions_are_added_and_never_replaced(first, retrained, tmp_path):
    for graph, version in ((first, None), (first, None), (retrained, None), (first, 1), (first, 10), (retrained, None)):
        ExportTriton(graph, tmp_path, "net", version=version)()
    assert names(tmp_path / "net") == ["1", "10", "11", "2", "config.pbtxt"]
    before = files(tmp_path)
    with pytest.raises(FileError, match="exists, with another model"):
        ExportTriton(retrained, tmp_path, "net", version=1)()
    with pytest.raises(FileError, match="suits a later version"):
        ExportTriton(first, tmp_path, "net", version=5, cpu=True)()
    assert files(tmp_path) == before


@pytest.mark.parametrize("edit", [b"version_policy { all { } }\n", b"# \xff\r\n"])
def test_an_edited_config_is_never_lost(first, retrained, batched, tmp_path, edit):
    config = tmp_path / "net/config.pbtxt"
    ExportTriton(first, tmp_path, "net")()
    config.write_bytes(edited := config.read_bytes() + edit)
    ExportTriton(retrained, tmp_path, "net")()
    with pytest.raises(FileError, match=r"(?s)was edited.*dims: \[-1, 5\]"):
        ExportTriton(batched, tmp_path, "net")()
    assert names(config.parent) == ["1", "2", "config.pbtxt"]
    ExportTriton(batched, tmp_path, "net", keep_config=True)()
    assert (tmp_path / "net/3").is_dir() and config.read_bytes() == edited


def test_a_watcher_never_sees_half_a_version(first, retrained, tmp_path):
    def export():
        for index in range(30):
            ExportTriton((first, retrained)[index % 2], tmp_path, f"net{index // 3}", backend="python")()

    with ThreadPoolExecutor(1) as pool:
        exporting = pool.submit(export)
        while not exporting.done():
            for folder in tmp_path.glob("net*"):
                assert {"1", "config.pbtxt"} <= set(names(folder))
                assert all(len(names(version)) == 4 for version in folder.glob("[0-9]"))
    exporting.result()
    assert not list(tmp_path.rglob(".*"))


def test_a_failed_export_leaves_nothing(first, tmp_path):
    (tmp_path / "net").write_text("a file")
    with pytest.raises(FileError, match="Cannot write"):
        ExportTriton(first, tmp_path, "net")()
    assert names(tmp_path) == ["net"]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_plugins_travel_with_the_model(tmp_path):
    libraries = [tmp_path / "z.so", tmp_path / "a 'b'.so"]
    for library in libraries:
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=b"int plugin;", check=True)
    code = """
        import pathlib, sys
        from tests.models import convnet
        from trtkit import CreateTrtGraph, ExportTriton, LoadPlugins
        from trtkit.serving.layout import plugins_in
        ExportTriton(LoadPlugins(CreateTrtGraph(convnet()), sys.argv[2:]), sys.argv[1], "net")()
        print([library.name for library in plugins_in(pathlib.Path(sys.argv[1], "net/1"))])
    """
    assert python(code, tmp_path / "models", *libraries) == str([library.name for library in libraries])
