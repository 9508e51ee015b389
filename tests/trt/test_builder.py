import signal

import pytest

from tests.models import convnet, python
from trtkit import CreateTrtGraph, NoEngineError, OptionError
from trtkit.onnx.packing import pack
from trtkit.trt.builder import Builder
from trtkit.trt.library import find_tensorrt
from trtkit.trt.protocol import Request

MODEL = pack(convnet())


def test_a_crash_is_a_refusal_and_the_next_build_works():
    with Builder(find_tensorrt()) as builder:
        assert isinstance(builder.build(MODEL, Request(tf32=True)), bytes)
        builder._child.send_signal(signal.SIGSEGV)
        assert "crashes TensorRT" in builder.build(MODEL, Request(tf32=True)).reason
        assert isinstance(builder.build(MODEL, Request(tf32=True)), bytes)
    assert builder._child.returncode is not None


def test_a_kill_is_not_blamed_on_the_model():
    with Builder(find_tensorrt()) as builder, pytest.raises(NoEngineError, match="memory"):
        builder.build(MODEL, Request(tf32=True))
        builder._child.kill()
        builder.build(MODEL, Request(tf32=True))


def test_building_works_from_a_script_with_no_main_guard_in_a_folder_of_look_alikes(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('the wrong json')")
    code = """
        import os, sys
        from tests.models import convnet
        sys.path[:] = map(os.path.abspath, sys.path)
        os.chdir(sys.argv[1])
        from trtkit import CreateTrtGraph
        print(CreateTrtGraph(convnet())().report.engines)
    """
    assert python(code, tmp_path) == "1"


def test_an_unknown_choice_of_tensorrt(monkeypatch):
    monkeypatch.setenv("TRTKIT_TENSORRT", "os")
    with pytest.raises(OptionError, match="tensorrt_rtx or tensorrt"):
        CreateTrtGraph(convnet())()
