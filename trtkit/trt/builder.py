"""Build engines in a child process."""

from __future__ import annotations

import contextlib
import dataclasses
import subprocess
import tempfile
from multiprocessing.connection import wait
from typing import Self

import onnx.parser

from trtkit.errors import NoEngineError, brief
from trtkit.mapped import Blob, PackedModel, spill
from trtkit.onnx.packing import pack, places
from trtkit.processes import ending, start_python
from trtkit.trt.library import TensorRT
from trtkit.trt.plugins import loaded_plugins
from trtkit.trt.protocol import WORKER_FAILED, Refusal, Request, receive, receive_in_blocks, send

_SIMPLEST_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
_LEAST_SECONDS, _BYTES_A_SECOND = 300, 5 << 20  # TensorRT-RTX needs a few seconds, and ten more for a gigabyte
_SLOWER_WITH_TUNING = 12  # the tensorrt package times its kernels on the GPU


class Builder:
    """Starts the child on entry, so that it loads while the caller prepares, and again after a crash."""

    _child: subprocess.Popen[bytes]
    _ready: bool

    def __init__(self, library: TensorRT, timeout: float | None = None) -> None:
        """A build that takes longer than `timeout` seconds counts as hung. By default that follows the model's size."""
        self.library, self.timeout = library, timeout
        self._works = False

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def build(self, model: PackedModel, request: Request) -> Blob | Refusal:
        """A refusal is about the model. Raises if TensorRT can build nothing at all."""
        patience = 1 if self.library.compiles_at_run_time else _SLOWER_WITH_TUNING
        result = self._ask(model, request, self.timeout or patience * (_LEAST_SECONDS + model.size // _BYTES_A_SECOND))
        if isinstance(result, Refusal) and not result.nodes and not self._works:
            simplest = self._ask(pack(onnx.parser.parse_model(_SIMPLEST_MODEL)), Request(tf32=True), _LEAST_SECONDS)
            if isinstance(simplest, Refusal):
                raise self._unusable(simplest.reason)
        return result

    def _ask(self, model: PackedModel, request: Request, timeout: float) -> Blob | Refusal:
        assert self._child.stdin is not None and self._child.stdout is not None
        try:
            if not self._ready:
                receive(self._child.stdout)
                self._ready = True
            send(self._child.stdin, dataclasses.asdict(request) | {"plugins": loaded_plugins()}, model.content)
            send(self._child.stdin, places(model), b"" if model.weights is None else model.weights)
            if not wait([self._child.stdout.fileno()], timeout):
                reason = f"TensorRT's builder hangs on it: no engine after build_timeout={timeout:g} s"
                return self._restart(Refusal(reason, hung=True))
            refusal, pieces = receive_in_blocks(self._child.stdout)
            plan = b"".join(pieces) if model.weights is None else spill(pieces)
        except (EOFError, OSError):
            return self._recover()
        self._works |= refusal is None
        return plan if refusal is None else Refusal(**refusal)

    def _recover(self) -> Refusal:
        code = self._child.wait()
        if not self._ready:
            raise self._unusable(f"its process ended with {ending(code)}: {self._last_words()}")
        if code == -9:  # SIGKILL says nothing about the model
            raise NoEngineError("TensorRT's builder was killed, most likely for lack of memory. Free some.")
        if code == WORKER_FAILED:
            raise NoEngineError(f"TensorRT's builder failed: {brief(self._last_words())}")
        return self._restart(Refusal(f"it crashes TensorRT with {ending(code)}"))

    def _restart(self, refusal: Refusal) -> Refusal:
        self._stop()
        self._start()
        return refusal

    def _last_words(self) -> str:
        self._log.seek(0)
        return self._log.read()[-600:].decode(errors="replace")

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
