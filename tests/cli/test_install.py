"""In a virtual environment that lacks TensorRT, with a local folder of wheels in place of an index."""

import importlib.util
import json
import os
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import trtkit

REQUIRES = ['local-rtx>=1; extra == "rtx"', 'trtkit[dev]; extra == "rtx"', 'unwanted; extra == "dev"', "base"]


@pytest.fixture
def bare(cli, tmp_path):
    """Runs the command there. `local-rtx` brings this environment's TensorRT."""
    if not all(map(importlib.util.find_spec, ("pip", "tensorrt_rtx"))):
        pytest.skip("needs pip and TensorRT-RTX")
    venv.create("env", symlinks=True)
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    real = Path(importlib.util.find_spec("tensorrt_rtx").origin).parent
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry != real and "trtkit" not in entry.name and entry.suffix != ".dist-info":
            (site / entry.name).symlink_to(entry)
    (site / "trtkit").symlink_to(Path(trtkit.__file__).parent)
    (site / "trtkit-1.dist-info").mkdir()
    lines = ["Metadata-Version: 2.1", "Name: trtkit", "Version: 1", *(f"Requires-Dist: {line}" for line in REQUIRES)]
    (site / "trtkit-1.dist-info/METADATA").write_text("\n".join(lines))
    Path("wheels").mkdir()
    with zipfile.ZipFile("wheels/local_rtx-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("local_rtx.pth", str(real.parent))
        wheel.writestr("local_rtx-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: local-rtx\nVersion: 1\n")
        wheel.writestr("local_rtx-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("local_rtx-1.dist-info/RECORD", "")

    def run(words, **variables):
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "PYTHONPATH"))} | variables
        environment = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "wheels"} | environment
        command = ["env/bin/python", "-m", "trtkit", *words.split(), "--json"]
        answer = json.loads(subprocess.run(command, env=environment, capture_output=True, timeout=120).stdout)
        return answer, sorted(path.name for path in site.glob("*.dist-info"))

    return run


def test_only_the_extra_is_installed_and_only_when_asked(bare):
    answer, installed = bare("convert model.onnx", TRTKIT_AUTO_INSTALL="0")
    assert (answer["status"], installed) == (3, ["trtkit-1.dist-info"]) and "--install" in answer["error"]["message"]
    answer, installed = bare("convert model.onnx --install", PIP_FIND_LINKS=".")
    assert (answer["status"], len(installed)) == (3, 1) and "pip could not install local-rtx>=1:" in answer["error"][
        "message"
    ]
    answer, installed = bare("convert model.onnx", TRTKIT_AUTO_INSTALL="1")
    assert (answer["result"]["engines"], installed) == (1, ["local_rtx-1.dist-info", "trtkit-1.dist-info"])


def test_the_doctor_installs_too(bare):
    assert bare("doctor tensorrt")[0]["result"]["parts"]["tensorrt"]["state"] == "missing"
    assert bare("doctor tensorrt --install")[0]["result"]["parts"]["tensorrt"]["state"] == "ok"
