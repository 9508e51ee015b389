"""A real Triton server and its client, from `make build/triton/installed`."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
PACKAGES, NUMPY_1 = ROOT / "build/triton/packages", ROOT / "build/triton/numpy1"
SERVER = PACKAGES / "pytriton/tritonserver"
PYTHON = ROOT / "build/triton/env/bin/python"  # that of the served models
_MISSING = "needs Triton: run `make build/triton/installed` on Linux, with a python3.11, 3.12 or 3.13 on the PATH"


def client_module():
    sys.path.append(str(PACKAGES))
    try:
        return pytest.importorskip("tritonclient.grpc", reason=_MISSING)
    finally:
        sys.path.pop()


class Client:
    def __init__(self, port, log):
        self.api, self.log = client_module(), log
        self.triton = self.api.InferenceServerClient(f"127.0.0.1:{port}")
        self.Error = self.api.InferenceServerException

    def inputs(self, feed):
        made = []
        for name, array in feed.items():
            made.append(self.api.InferInput(name, array.shape, self.api.np_to_triton_dtype(array.dtype)))
            made[-1].set_data_from_numpy(array)
        return made

    def infer(self, model, feed, **options):
        result = self.triton.infer(model, self.inputs(feed), client_timeout=120, **options)
        return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}


def wait_for(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "Triton did not get there in time"
        time.sleep(0.05)


def _served_python(expression):
    command = [PYTHON, "-c", f"import sysconfig; print(sysconfig.{expression})"]
    return subprocess.check_output(command, text=True).strip()


def _with_numpy_1(folder):
    """The back end ignores PYTHONPATH, and takes the environment of the first `python3` on the PATH."""
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", folder], check=True)
    packages = _served_python("get_path('purelib')")
    lines = f"{NUMPY_1}\nimport site; site.addsitedir({packages!r})\n"
    next(folder.glob("lib/*/site-packages")).joinpath("overlay.pth").write_text(lines)
    return folder / "bin"


@contextlib.contextmanager
def serving(folder, *options, numpy_1=False):
    """A client of a server on `folder / "models"`. This server's Python back end passes strings only under NumPy 1."""
    if not (SERVER.exists() and PYTHON.with_name("trtkit").exists()) or (numpy_1 and not NUMPY_1.exists()):
        pytest.skip(_MISSING)
    stub = SERVER / "python_backend_stubs" / _served_python("get_python_version()") / "triton_python_backend_stub"
    libraries = Path(_served_python("get_config_var('LIBDIR')"))
    if not any(libraries.glob("libpython*.so*")):
        pytest.skip("Triton needs Python as a shared library")
    (backend := folder / "backends/python").mkdir(parents=True)
    for file in (stub, *(SERVER / "backends/python").glob("*.*")):
        (backend / file.name).symlink_to(file)
    (folder / "models").mkdir(exist_ok=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [SERVER / "bin/tritonserver", f"--model-repository={folder / 'models'}", *options]
    command += [f"--backend-directory={backend.parent}", "--exit-timeout-secs=10", "--disable-auto-complete-config"]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}", "--allow-http=false", "--allow-metrics=false"]
    programs = _with_numpy_1(folder / "venv") if numpy_1 else PYTHON.parent
    first = {"PATH": programs, "LD_LIBRARY_PATH": libraries}
    environment = {name: os.pathsep.join([str(path), *filter(None, [os.getenv(name)])]) for name, path in first.items()}
    log = folder / "server.log"
    with log.open("wb") as file:
        server = subprocess.Popen(command, env=os.environ | environment, stdout=file, stderr=subprocess.STDOUT)
    try:
        wait_for(lambda: server.poll() is not None or b"Started GRPC" in log.read_bytes())
        assert server.poll() is None, log.read_text()
        yield Client(port, log)
    finally:
        server.terminate()
        server.wait()
