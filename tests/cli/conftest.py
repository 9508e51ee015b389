import json
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from tests.models import convnet, model, noise
from trtkit.cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs in this process. A text is split at spaces; a list is taken as it is."""

    def __init__(self, capfd):
        self._capfd = capfd

    def __call__(self, words, *more, status=0):
        self._capfd.readouterr()
        ran = Ran(main([*(words.split() if isinstance(words, str) else words), *more]), *self._capfd.readouterr())
        assert ran.status == status and "Traceback" not in ran.err, ran.out + ran.err
        return ran

    def json(self, words, *more, status=0):
        document = json.loads(self(words, *more, "--json", status=status).out, parse_constant=pytest.fail)
        assert (document["format"], document["status"]) == (1, status)
        return document

    def error(self, words, *more, status=2):
        ran = self(words, *more, status=status)
        return ran.err.partition("error: ")[2]


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """In a folder with a convnet, a model that overflows FP16, and a feed for each."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRTKIT_AUTO_INSTALL", raising=False)
    onnx.save(convnet("batch,3,16,16"), "model.onnx")
    np.savez("feed.npz", image=noise(2, 3, 16, 16))
    text = "(float[1,8] x) => (float[1,8] y) { a = Abs(x) b = MatMul(a, up) c = MatMul(b, up) y = MatMul(c, down) }"
    eye = np.eye(8, dtype=np.float32)
    onnx.save(model(text, up=eye * 1000, down=eye / 1000), "overflows.onnx")
    np.savez("x.npz", x=np.full((1, 8), 0.5, np.float32))
    return Command(capfd)


@pytest.fixture(params=["cpu", pytest.param("trt", marks=pytest.mark.gpu)])
def runner(request):
    return request.param
