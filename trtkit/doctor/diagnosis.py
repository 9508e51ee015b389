"""Try each part in a process of its own, so that one that crashes or hangs is a finding."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from trtkit._version import __version__
from trtkit.display import printable
from trtkit.errors import OptionError, brief, suggestion
from trtkit.processes import ending, start_python
from trtkit.progress import progress

_FORMAT = 1
# By part, what to do if nothing better is known.
LAST_RESORTS = {
    "tensorflow": "Install TensorFlow and tf2onnx again, best in a new virtual environment.",
    "tensorrt": "Install TensorRT again, best in a new virtual environment.",
    "driver": "Install NVIDIA's driver again, and restart the machine.",
    "gpu": "See that nvidia-smi works and shows free memory, and that this TensorRT supports the card and its driver.",
}


@dataclass(frozen=True)
class Health:
    """How one part of the machine did.

    Attributes:
        state: `"ok"`, `"missing"`, `"broken"`, or `"untested"` if it needs a part that is not usable.
        detail: What was proved, or what went wrong.
        fix: What to do, unless it is usable.
    """

    state: str
    detail: str
    fix: str | None = None


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """True if every part is usable, apart from those that are `optional` and simply missing. Prints as a list.

    Attributes:
        parts: A `Health` by name.
    """

    parts: Mapping[str, Health]
    optional: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return all(
            part.state == "ok" or (part.state == "missing" and name in self.optional)
            for name, part in self.parts.items()
        )

    def to_json(self) -> str:
        parts = {name: dataclasses.asdict(part) for name, part in self.parts.items()}
        versions = {"trtkit": __version__, "python": platform.python_version(), "executable": sys.executable}
        return json.dumps({"format": _FORMAT, "passed": bool(self), **versions, "parts": parts})

    def __repr__(self) -> str:
        lines = [f"trtkit {__version__} on Python {platform.python_version()} ({sys.executable})"]
        for name, part in self.parts.items():
            lines += [f"{name:<12}{part.state:<10}{part.detail}", *[f"{'':<22}Fix: {part.fix}"] * bool(part.fix)]
        return "\n".join(map(printable, lines))


def diagnose(parts: Sequence[str] | str | None = None, *, timeout: float = 300) -> Diagnosis:
    """Find out which parts are usable: export a tiny TensorFlow model, build a tiny engine, and run one on the GPU.

    Args:
        parts: Of `"tensorflow"`, `"tensorrt"`, `"driver"` and `"gpu"`. By default all, with TensorFlow optional.
        timeout: The seconds after which a part counts as hung.
    """
    from trtkit.tensors import as_names, check_number

    check_number(timeout, "timeout", least=1e-3, most=1e6)
    names = as_names(parts or LAST_RESORTS, "parts")
    for name in set(names) - LAST_RESORTS.keys():
        raise OptionError(f"{name!r} is not a part that can be checked. {suggestion(name, LAST_RESORTS)}")
    with contextlib.ExitStack() as children, progress("Checking"):
        answers = {name: children.enter_context(_probing(name, timeout)) for name in names}
        return Diagnosis({name: answer() for name, answer in answers.items()}, () if parts else ("tensorflow",))


@contextlib.contextmanager
def _probing(part: str, timeout: float) -> Iterator[Callable[[], Health]]:
    """Starts the probe, and gives a function that waits for it."""
    deadline = time.monotonic() + timeout

    def answer() -> Health:
        try:
            status = child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            return Health("broken", f"It hangs: no answer after {timeout:g} s.", LAST_RESORTS[part])
        found = _text(verdict)
        if found and not status:
            return Health(**json.loads(found))
        words = _text(log)[-300:].strip()
        return Health(
            "broken", f"It ends its process with {ending(status)}. {words and brief(words)}".strip(), LAST_RESORTS[part]
        )

    with tempfile.TemporaryFile() as verdict, tempfile.TemporaryFile() as log:
        child = start_python("trtkit.doctor.probes", part, stdin=subprocess.DEVNULL, stdout=verdict, stderr=log)
        try:
            yield answer
        finally:
            child.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # one that is stuck in the driver cannot be killed
                child.wait(5)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
