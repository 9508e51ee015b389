"""Child processes that run a module of trtkit."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from typing import Any


def start_python(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """It finds the modules that this process does, and never imports its `__main__`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen([sys.executable, "-P", "-m", module, *arguments], env=environment, **options)


def ending(status: int) -> str:
    """How a process ended, in words."""
    with contextlib.suppress(ValueError):
        return f"{signal.Signals(-status).name} ({signal.strsignal(-status)})"
    return f"exit status {status}"


def forbid_core_dumps() -> None:
    """For a child in which crashes are expected: a dump is gigabytes, and takes seconds."""
    with contextlib.suppress(ImportError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (1, 1))  # 0 would not stop a dump that goes to a program
