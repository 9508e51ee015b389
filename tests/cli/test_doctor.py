import importlib.util

import pytest

from trtkit import diagnose


def test_without_a_gpu_it_builds_and_says_what_is_missing(cli, without_gpu):
    parts = cli.json("doctor", status=1)["result"]["parts"]
    assert parts["tensorflow"]["state"] == ("ok" if importlib.util.find_spec("tensorflow") else "missing")
    assert parts["tensorrt"]["state"] == "ok" and parts["gpu"]["state"] != "ok"
    assert all(bool(part["fix"]) == (part["state"] != "ok") for part in parts.values())


@pytest.mark.gpu
def test_with_a_gpu_it_runs_an_engine(cli, monkeypatch):
    parts = cli.json("doctor")["result"]["parts"]
    assert [parts[name]["state"] for name in ("tensorrt", "driver", "gpu")] == ["ok"] * 3
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    driver, gpu = diagnose(["driver", "gpu"]).parts.values()
    assert (driver.state, gpu.state) == ("ok", "missing") and "CUDA_VISIBLE_DEVICES" in gpu.fix


@pytest.mark.parametrize(
    ("code", "timeout", "detail"),
    [
        ("import ctypes; ctypes.string_at(0)", 60, "SIGSEGV"),
        ("import time; time.sleep(60)", 1, "hangs"),
        ("raise ImportError('libfoo.so is gone')", 60, "libfoo.so is gone"),
        ("raise AttributeError('numpy has no bool')", 60, "AttributeError: numpy has no bool"),
    ],
)
def test_a_broken_library_is_a_finding(tmp_path, monkeypatch, code, timeout, detail):
    for package in ("tensorflow", "tf2onnx"):
        (tmp_path / f"{package}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    diagnosis = diagnose("tensorflow", timeout=timeout)
    health = diagnosis.parts["tensorflow"]
    assert not diagnosis and health.state == "broken" and detail in health.detail and health.fix in repr(diagnosis)
