"""The doctor's child: it tries one part, and writes its `Health` as JSON."""

from __future__ import annotations

import ctypes
import dataclasses
import importlib.util
import json
import os
import re
import sys
from importlib import metadata
from typing import Any

import trtkit
from trtkit.doctor.diagnosis import LAST_RESORTS, Health
from trtkit.errors import MissingPackageError, NoGpuError, RunError, TrtkitError, brief
from trtkit.optional import install_line
from trtkit.processes import forbid_core_dumps
from trtkit.trt.library import HOPPER, find_tensorrt

_MODEL = """<ir_version: 8, opset_import: ["": 17]> g (float[1,2] x) => (float[1,2] y)
    <float[2,2] w = {1, 2, 3, -4}> { product = MatMul(x, w) y = Relu(product) }"""
_WEIGHTS, _X, _Y = [[1.0, 2.0], [3.0, -4.0]], [[1.0, 2.0]], [[7.0, 0.0]]
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


def _tensorflow() -> Health:
    if absent := [name for name in ("tensorflow", "tf2onnx") if importlib.util.find_spec(name) is None]:
        return Health(
            "missing", f"Not installed: {' and '.join(absent)}. ONNX models need neither.", _run("tensorflow")
        )
    from trtkit.tf.runtime import tf

    function = tf.function(lambda x: {"y": tf.nn.relu(tf.matmul(x, _WEIGHTS))}, autograph=False)
    graph = trtkit.LoadTfFunction(function, [tf.TensorSpec((1, 2), name="x")])
    _prove(trtkit.TfRunner(graph))
    _prove(trtkit.OnnxRunner(graph))
    return Health("ok", f"TensorFlow {tf.__version__} runs a model, and exports it to ONNX.")


def _tensorrt() -> Health:
    try:
        find_tensorrt()
    except MissingPackageError as error:
        if "not installed" not in str(error):
            raise
        return Health("missing", "TensorRT is not installed, so no engine can be built.", _run("rtx"))
    try:
        graph = _converted()
    except NoGpuError:
        return Health(
            "untested", "The tensorrt package builds only on a GPU.", "Fix the GPU, or use TensorRT-RTX. " + _run("rtx")
        )
    return Health("ok", f"{graph.report.tensorrt} builds an engine.")


def _driver() -> Health:
    try:
        version, status, name = _ask_driver()
    except OSError as error:
        fix = "Install NVIDIA's driver; start a container with --gpus all. Without a GPU, CpuRunner checks conversions."
        return Health("missing", f"There is no NVIDIA driver: {brief(error)}", fix)
    if status not in (0, _NO_DEVICE):
        fix = (
            "If it was just updated, restart the machine. See that nvidia-smi works and no stub is on the library path."
        )
        return Health("broken", f"The driver does not start: {name}.", fix)
    return Health("ok", f"The driver starts, and supports CUDA {version // 1000}.{version % 1000 // 10}.")


def _gpu() -> Health:
    if (driver := _driver()).state != "ok":
        return Health("untested", f"The driver is {driver.state}.", "Fix the driver first.")
    if _ask_driver()[1] == _NO_DEVICE:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hidden = f"Unset CUDA_VISIBLE_DEVICES, which is {visible!r}."
        return Health(
            "missing", "The driver finds no GPU.", "See that nvidia-smi lists one." if visible is None else hidden
        )
    try:
        from trtkit.trt.cuda import first_gpu
    except MissingPackageError:
        return Health("untested", "cuda-bindings cannot be imported.", _run("rtx"))
    gpu = first_gpu()
    try:
        graph = _converted()
    except TrtkitError:
        return Health("untested", f"{gpu.name} is there, but no engine could be built for it.", "Fix TensorRT first.")
    try:
        _prove(trtkit.TrtRunner(graph))
    except RunError as error:
        fix = _gpu_fix(gpu.generation, graph.report.tensorrt)
        return Health("broken", f"{gpu.name} does not run an engine: {brief(error)}", fix)
    return Health("ok", f"{gpu.name} runs an engine, with the right answer.")


def _ask_driver() -> tuple[int, int, str]:
    """Its CUDA version, and the status of starting it as a number and a name. It needs no Python package."""
    library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    version, name = ctypes.c_int(), ctypes.c_char_p()
    library.cuDriverGetVersion(ctypes.byref(version))
    library.cuGetErrorName(status := library.cuInit(0), ctypes.byref(name))
    return version.value, status, name.value.decode() if name.value else f"error {status}"


def _gpu_fix(generation: int, tensorrt: str) -> str:
    # NVIDIA's wheels carry CUDA's major version in their names.
    wheels = (re.fullmatch(r"tensorrt(?:[-_]rtx)?[-_]cu(\d+)", found.name or "") for found in metadata.distributions())
    needed, offered = min((int(wheel[1]) for wheel in wheels if wheel), default=0), _ask_driver()[0] // 1000
    if needed > offered:
        return f"Update the driver to one for CUDA {needed}, or install TensorRT's build for CUDA {offered}."
    if generation == HOPPER and not tensorrt.startswith(("tensorrt ", "tensorrt_rtx 1.6.")):
        return f"Of TensorRT-RTX, only 1.6 runs on Hopper cards. {_run('rtx')}"
    return LAST_RESORTS["gpu"]


def _converted() -> trtkit.TrtGraph:
    import onnx.parser

    return trtkit.CreateTrtGraph(onnx.parser.parse_model(_MODEL), cache=False)()


def _prove(runner: Any) -> None:
    with runner:
        if (answer := runner.infer({"x": _X})["y"].tolist()) != _Y:
            raise RunError(f"{runner.name} gives {answer}, where {_Y} is right.")


def _run(extra: str) -> str:
    return f"Run: {install_line(extra)}"


def main(part: str) -> None:
    forbid_core_dumps()
    os.environ |= {"TRTKIT_CACHE_GB": "0", "TF_CPP_MIN_LOG_LEVEL": "2"}  # a cached kernel would prove nothing
    verdict = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the libraries print is no part of it
    try:
        health = {"tensorflow": _tensorflow, "tensorrt": _tensorrt, "driver": _driver, "gpu": _gpu}[part]()
    except Exception as error:  # a broken package raises anything
        cause, run, line = brief(error).rpartition(" Run: ")
        if isinstance(error, MissingPackageError) and run:
            health = Health("broken", cause, f"Run: {line}. If that changes nothing: {LAST_RESORTS[part]}")
        else:
            kind = "" if isinstance(error, TrtkitError) else f"{type(error).__name__}: "
            health = Health("broken", kind + brief(error), LAST_RESORTS[part])
    with verdict:
        json.dump(dataclasses.asdict(health), verdict)


if __name__ == "__main__":
    main(sys.argv[1])
