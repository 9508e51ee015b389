"""Build engines in a child process."""

from __future__ import annotations

import contextlib
import dataclasses
import subprocess
import tempfile
from typing import Self

import onnx.parser

from trtkit.errors import NoEngineError, brief
from trtkit.processes import ending, start_python
from trtkit.trt.library import TensorRT
from trtkit.trt.protocol import Refusal, Request, receive, send

_SIMPLEST_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }'


class Builder:
    """Starts the child on entry, so that it loads while the caller prepares, and again after a crash."""

    _child: subprocess.Popen[bytes]
    _ready: bool

    def __init__(self, library: TensorRT) -> None:
        self.library = library
        self._works = False

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def build(self, model: bytes, request: Request) -> bytes | Refusal:
        """A refusal is about the model. Raises if TensorRT can build nothing at all."""
        result = self._ask(model, request)
        if isinstance(result, Refusal) and not result.nodes and not self._works:
            simplest = self._ask(onnx.parser.parse_model(_SIMPLEST_MODEL).SerializeToString(), Request(tf32=True))
            if isinstance(simplest, Refusal):
                raise self._unusable(simplest.reason)
        return result

    def _ask(self, model: bytes, request: Request) -> bytes | Refusal:
        assert self._child.stdin is not None and self._child.stdout is not None
        try:
            if not self._ready:
                receive(self._child.stdout)
                self._ready = True
            send(self._child.stdin, dataclasses.asdict(request), model)
            refusal, plan = receive(self._child.stdout)
        except (EOFError, OSError):
            return self._recover()
        self._works |= refusal is None
        return plan if refusal is None else Refusal(**refusal)

    def _recover(self) -> Refusal:
        code = self._child.wait()
        if not self._ready:
            self._log.seek(0)
            said = self._log.read()[-600:].decode(errors="replace")
            raise self._unusable(f"its process ended with {ending(code)}: {said}")
        if code == -9:  # SIGKILL says nothing about the model
            raise NoEngineError("TensorRT's builder was killed, most likely for lack of memory. Free some.")
        self._stop()
        self._start()
        return Refusal(f"it crashes TensorRT with {ending(code)}")

    def _unusable(self, cause: str) -> NoEngineError:
        advice = "Install it again" if self.library.compiles_at_run_time else "It needs a GPU and its driver to build"
        return NoEngineError(
            f"{self.library.package} {self.library.version} cannot build any engine here: "
            f"{brief(cause, 800)}. {advice}."
        )

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by _stop)
        self._ready = False
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._child = start_python("trtkit.trt.worker", self.library.package, **streams)

    def _stop(self) -> None:
        self._child.kill()
        with contextlib.suppress(OSError), self._child, self._log:
            pass  # leaving closes the pipes and reaps the child
