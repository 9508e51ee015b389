import ast
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import trtkit
from tests.models import python
from trtkit.optional import require

FRAMEWORKS = "{'tensorflow', 'keras', 'tf2onnx', 'onnx', 'onnx_ir', 'onnxruntime', 'tensorrt', 'tensorrt_rtx', 'cuda'}"


def test_importing_and_constructing_load_no_framework():
    code = f"""
        import sys
        from trtkit import *
        graph = LoadFrozenGraph("missing.pb")
        converted = SaveTrtGraph(CreateTrtGraph(SaveOnnx(OnnxFromTf(graph), "a"), precision="fp16"), "b")
        LoadKeras("m.keras"), LoadSavedModel("m"), LoadOnnx("m.onnx"), LoadTrtGraph("m"), Comparator(), DataLoader()
        TfRunner(graph), OnnxRunner(graph), TrtRunner(converted), CpuRunner(converted)
        print(sorted({FRAMEWORKS} & set(sys.modules)))
    """
    assert python(code) == "[]"


def test_every_error_is_a_trtkit_error():
    errors = [getattr(trtkit, name) for name in trtkit.__all__ if name.endswith("Error")]
    assert len(errors) > 5
    assert all(issubclass(error, trtkit.TrtkitError) for error in errors)


@pytest.mark.parametrize(
    ("missing", "use", "extra"),
    [
        (["tensorflow"], "LoadFrozenGraph('m.pb')()", "tensorflow"),
        (["tensorflow", "keras"], "LoadKeras('m.keras')()", "tensorflow"),
        (["tensorflow"], "LoadSavedModel('m')()", "tensorflow"),
        (["tensorrt", "tensorrt_rtx"], "CreateTrtGraph(convnet())()", "rtx"),
        (["tensorrt", "tensorrt_rtx"], "CreateTrtGraph(convnet())()", "tensorrt"),
        (["cuda"], "TrtRunner(CreateTrtGraph(convnet())).__enter__()", "rtx"),
    ],
)
def test_a_missing_package_names_the_install_line(missing, use, extra):
    code = f"""
        import sys
        from tests.models import convnet
        sys.modules.update(dict.fromkeys({missing}))
        from trtkit import *
        try:
            {use}
        except MissingPackageError as error:
            print(error)
    """
    assert f'pip install "trtkit[{extra}]"' in python(code)


def test_a_package_that_fails_as_it_is_imported_names_the_cause_and_the_install_line(tmp_path, monkeypatch):
    (tmp_path / "outdated.py").write_text("import numpy; numpy.gone")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(trtkit.MissingPackageError, match=r"no attribute 'gone'.*trtkit\[tensorflow\]"):
        require("outdated", extra="tensorflow")


def test_a_conversion_leaves_the_garbage_collector_as_it_was():
    code = """
        import gc
        from tests.models import convnet
        from trtkit import CreateTrtGraph
        CreateTrtGraph(convnet())()
        thawed = gc.get_freeze_count()
        gc.freeze()
        CreateTrtGraph(convnet())()
        print(thawed, gc.get_freeze_count() > 0)
    """
    assert python(code) == "0 True"


def test_numpys_own_types_need_no_ml_dtypes_and_the_others_bring_it(tmp_path):
    trtkit.RunResults([{"x": np.ones(2, ml_dtypes.bfloat16)}]).save(tmp_path / "narrow")
    code = """
        import sys
        from trtkit import *
        from trtkit.cli.main import main
        inputs = {"x": TensorSpec("float32", (2,)), "n": TensorSpec("int8", (2,))}
        runners = [FunctionRunner(dict, inputs=inputs) for _ in "ab"]
        assert Comparator().run(runners)
        RunResults.record(runners[0]).save(sys.argv[1] + "/plain")
        assert main(["inspect", sys.argv[1] + "/plain"]) == 0
        print("ml_dtypes" in sys.modules, RunResults.load(sys.argv[1] + "/narrow")[0]["x"].dtype)
    """
    assert python(code, tmp_path).endswith("False bfloat16")


def test_no_module_imports_anothers_private_names():
    private = [
        (path.name, name.name)
        for path in Path(trtkit.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("trtkit"))
        for name in node.names
        if name.name.startswith("_") and not name.name.endswith("__")
    ]
    assert not private
