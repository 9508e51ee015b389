"""Install a missing extra, for a user who has asked for that."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from importlib import metadata

from trtkit.errors import MissingPackageError
from trtkit.processes import ending, start_python

_OPT_IN = "TRTKIT_AUTO_INSTALL"
_TRIED = "_TRTKIT_INSTALLED"  # the extras that an earlier process of this command installed


def opted_in_by_environment() -> bool:
    return os.environ.get(_OPT_IN, "").lower() in ("1", "true", "yes", "on")


def extra_to_install(advice: str) -> str | None:
    """The first that an `install_line` in the text names, unless installing it has not helped."""
    named = re.findall(r'pip install "trtkit\[(\w+)\]"', advice)
    if {"rtx", "tensorrt"} <= set(named):  # a choice of two
        named.remove("tensorrt")
    return next((extra for extra in named if extra not in os.environ.get(_TRIED, "").split()), None)


def requirements(extra: str) -> list[str]:
    """What the installed trtkit's own metadata lists for the extra. Never trtkit itself, which an index could forge."""
    from packaging.requirements import Requirement

    try:
        listed = list(map(Requirement, metadata.requires("trtkit") or ()))
    except metadata.PackageNotFoundError:
        listed = []
    chosen = []
    for requirement in listed:
        marker, requirement.marker = requirement.marker, None
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            chosen += [str(requirement)] * (requirement.name.lower() != "trtkit")
    if not chosen:
        raise MissingPackageError(
            f"The extra {extra!r} is missing, and no installed trtkit lists what it needs. "
            f'In the source folder, run: pip install ".[{extra}]"'
        )
    return chosen


def install(extra: str) -> None:
    wanted = requirements(extra)
    print(f"Installing {', '.join(wanted)} into {sys.prefix}", file=sys.stderr, flush=True)
    command = [sys.executable, "-P", "-m", "pip", "install", "--no-input", "--disable-pip-version-check", *wanted]
    if status := subprocess.call(command, stdin=subprocess.DEVNULL, stdout=2):
        raise MissingPackageError(
            f"pip could not install {', '.join(wanted)}: it ended with {ending(status)}. "
            "See its messages on standard error, or install them yourself."
        )
    os.environ[_TRIED] = f"{os.environ.get(_TRIED, '')} {extra}"


def run_again(arguments: Sequence[str]) -> tuple[int, str]:
    """The status and the output of a new process. This one may hold half of an import, or a package's old version."""
    with start_python("trtkit", *arguments, stdout=subprocess.PIPE) as child:
        try:
            output = child.communicate()[0]
        finally:
            child.kill()
    if child.returncode < 0:
        raise MissingPackageError(
            f"After installing, the command ended with {ending(child.returncode)}. Run trtkit doctor."
        )
    return child.returncode, output.decode(errors="replace")
