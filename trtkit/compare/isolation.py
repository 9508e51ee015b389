"""Call a runner in a process of its own, so that a crash or a hang costs only that process."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection
from typing import Any

from trtkit.compare.calls import Facts, Mishap
from trtkit.compare.shipping import pack
from trtkit.errors import FeedError, RunError, TrtkitError, brief
from trtkit.feeds import Feed
from trtkit.processes import ending, start_python
from trtkit.runners.base import Runner
from trtkit.tensors import Arrays

_SECONDS_TO_LEAVE = 10
_LAST_WORDS = 300


class _Child:
    """Leads a process group, which ends with it, and ends when this process does."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed by close)
        self._relayed = 0
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        self._connection = Connection(os.dup(self._socket.fileno()))
        watched, self._lifeline = os.pipe()
        with theirs, os.fdopen(watched, "rb"):
            theirs.setblocking(True)
            ends = theirs.fileno(), watched
            options = {"stdin": subprocess.DEVNULL, "stderr": self._log, "start_new_session": True, "pass_fds": ends}
            self._process = start_python("trtkit.compare.child", *map(str, ends), **options)
        self._reaper = threading.Thread(target=self._reap, name="trtkit-reaper", daemon=True)
        self._reaper.start()

    def ask(self, request: object, timeout: float | None, option: str) -> Any:
        """The answer, which may be an exception. If none comes, the process is gone."""
        try:
            self._connection.send(request)
            if not self._connection.poll(timeout):
                raise TimeoutError
            answer = self._connection.recv()
        except (EOFError, OSError) as error:
            late = isinstance(error, TimeoutError)
            said = self.close(patience=0 if late else 0.5)[-_LAST_WORDS:].strip()
            if late:
                raise Mishap("Timeout", f"it timed out after {option}={timeout:g} s, and was stopped") from None
            last_words = f"; its last output was: {brief(said)}" if said else ""
            raise Mishap("Crash", f"its process crashed with {ending(self._process.returncode)}{last_words}") from None
        except BaseException:
            self.close(patience=0)
            raise
        self._relay()
        return answer

    @property
    def closed(self) -> bool:
        return self._log.closed

    def close(self, patience: float) -> str:
        """End the process, and return what it last wrote to standard error."""
        if self.closed:
            return ""
        try:
            self._hang_up()
            self._reaper.join(patience)
        finally:
            if self._reaper.is_alive():
                self._kill()
                self._reaper.join()
            os.close(self._lifeline)
            with self._log, self._socket, self._connection:
                said = self._relay()
        return said

    def _reap(self) -> None:
        self._process.wait()
        self._kill()
        self._hang_up()  # a process that it forked may hold the other end open

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _relay(self) -> str:
        """Pass on the child's standard error, which a notebook would not show otherwise."""
        self._log.seek(self._relayed)
        written = self._log.read()
        self._relayed += len(written)
        if text := written.decode(errors="replace"):
            sys.stderr.write(text)
        return text


class IsolatedCaller:
    """After a crash or a timeout, only a feed from before it is tried again."""

    def __init__(self, runner: Runner, timeout: float | None, start_timeout: float | None) -> None:
        self._runner, self._timeout, self._start_timeout = runner, timeout, start_timeout
        self._lock = threading.Lock()
        self._stopped: tuple[int, Mishap] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return IsolatedCaller, (self._runner, self._timeout, self._start_timeout)

    def __enter__(self) -> Facts:
        self._check_not_stopped(0)
        packed = pack(self._runner, self._runner.name)
        self._child = _Child()
        try:
            answer = self._child.ask(packed, self._start_timeout, "start_timeout")
        except Mishap as mishap:
            self._stopped = -1, Mishap(mishap.kind, f"while it started, {mishap.message}")
            raise self._stopped[1] from None
        if isinstance(answer, Exception):
            self._child.close(_SECONDS_TO_LEAVE)
            raise answer if isinstance(answer, TrtkitError) else RunError(f"{self._runner.name} cannot start: {answer}")
        return answer

    def __exit__(self, *error: Any) -> None:
        self._child.close(_SECONDS_TO_LEAVE)

    def call(self, feed: Feed, iteration: int) -> tuple[Arrays, float]:
        with self._lock:
            self._check_not_stopped(iteration)
            if self._child.closed:
                self._stopped = None
                self.__enter__()
            try:
                answer = self._child.ask(feed, self._timeout, "timeout")
            except Mishap as mishap:
                self._stopped = iteration, Mishap(mishap.kind, f"{mishap.message}. Later feeds were not run on it")
                raise self._stopped[1] from None
        if isinstance(answer, Exception):
            raise answer if isinstance(answer, FeedError) else Mishap("Error", brief(answer))
        return answer

    def _check_not_stopped(self, iteration: int) -> None:
        if self._stopped is not None and iteration >= self._stopped[0]:
            raise Mishap(*self._stopped[1].args)
