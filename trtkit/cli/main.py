"""Run a command, and end in the same way whatever happens: one answer, and an exit status that says what kind."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import json
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import trtkit
from trtkit._version import __version__
from trtkit.cli import grammar, install
from trtkit.cli.streams import out, tell, working
from trtkit.errors import MissingPackageError, OptionError, TrtkitError, brief

PASSED, FAILED, WRONG_USE, ERROR, INTERRUPTED = 0, 1, 2, 3, 130
_FORMAT = 1
_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")"""
_ONLY_IN_PYTHON = re.compile(r"\b(model|custom_objects)=|\binput_signature\b")


@dataclass
class _Answer:
    """The JSON document. docs/cli.md describes it."""

    command: str | None
    status: int = PASSED
    runner: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    result: Any = None
    text: str | None = None
    error: dict[str, str] | None = None


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in this process, and give its exit status."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    as_json, verbose = grammar.has_flag(arguments, "--json"), grammar.has_flag(arguments, "-v", "--verbose")
    may_install = grammar.has_flag(arguments, "--install") or install.opted_in_by_environment()
    answer = _Answer(grammar.command_in(arguments))
    try:
        with _noticing_ctrl_c():
            advice = _attempt(arguments, answer, as_json=as_json, verbose=verbose, may_install=may_install)
            if may_install and (extra := install.extra_to_install(advice)):
                install.install(extra)
                status, output = install.run_again(arguments)
                if output:
                    out(output.removesuffix("\n"))
                return status
    except grammar.Asked as asked:
        answer.text = str(asked)
    except KeyboardInterrupt:
        _fail(answer, INTERRUPTED, "KeyboardInterrupt", "Interrupted.")
    except Exception as error:
        _explain(answer, error, verbose=verbose)
    _show(answer, as_json=as_json)
    return answer.status


def run() -> NoReturn:
    """The whole life of the process."""
    status = main()
    atexit.register(os.dup2, 2, 1)  # for what libraries print as they unload
    atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)  # Python's own would print a traceback from there
    sys.exit(status)


def _attempt(arguments: Sequence[str], answer: _Answer, *, as_json: bool, verbose: bool, may_install: bool) -> str:
    """Fill in the answer. Returns any advice that may name a package to install."""
    given = grammar.parse(arguments)
    assert answer.command is not None
    if not verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with working(answer.warnings):
            from trtkit.cli import commands
            from trtkit.cli.job import Job

            getattr(commands, answer.command)(job := Job(given, grammar.spellings(answer.command)))
            job.finish()
        answer.runner, answer.notes = job.runner, job.script.notes
        if "script" in given:
            answer.text = str(job.script)
            return ""
        for note in () if as_json else answer.notes:
            out(note)
        with working(answer.warnings):
            result = job.script.run()
            answer.result = _as_data(result) if as_json else repr(result)
    except MissingPackageError as error:
        if may_install and install.extra_to_install(str(error)):
            return str(error)
        raise
    answer.written = list(map(str, job.written))
    answer.status = FAILED if job.script.is_verdict and not result else PASSED
    return repr(result) if answer.command == "doctor" else ""


def _as_data(result: Any) -> Any:
    if hasattr(result, "to_json"):
        return json.loads(result.to_json())
    if isinstance(result, trtkit.Reduction):
        fields = {name: getattr(result, name) for name in ("nodes", "failure", "trials", "original_nodes")}
    else:
        fields = {"passed": bool(result), **dataclasses.asdict(result)}
    return json.loads(json.dumps(fields, default=float), parse_constant=str)  # strict JSON has no NaN


def _explain(answer: _Answer, error: Exception, *, verbose: bool) -> None:
    if verbose or not isinstance(error, TrtkitError | MemoryError):
        traceback.print_exception(error)
    message = str(error)
    if isinstance(error, MemoryError):
        message = "The memory ran out. Free some, or use smaller inputs."
    elif not isinstance(error, TrtkitError):
        message = f"trtkit did not expect this {type(error).__name__}: {brief(error)}"
    elif isinstance(error, MissingPackageError):
        message += ", or add --install." * bool(message.endswith('"') and install.extra_to_install(message))
    elif answer.command is not None:
        message = _with_flags(message, grammar.spellings(answer.command))
    _fail(answer, WRONG_USE if isinstance(error, OptionError) else ERROR, type(error).__name__, message)


def _fail(answer: _Answer, status: int, kind: str, message: str) -> None:
    answer.status, answer.result, answer.text, answer.error = status, None, None, {"type": kind, "message": message}


def _with_flags(message: str, flags: Mapping[str, str]) -> str:
    """The library's advice names options as Python spells them. Quoted names and paths stay as they are."""

    def as_flag(found: re.Match[str]) -> str:
        option, equals, value = found.groups()
        if (
            option not in flags
            or not (equals or "_" in option or found.start() == 0)
            or flags[option].startswith("--no-")
        ):
            return found[0]
        return flags[option] + " " * bool(equals and value is not None)

    pattern = rf"{_QUOTED}|(?<![\w/.-])(\w+)(?![\w/]|\.\w)(=)?(?=([\w'\"]))?"
    hint = " That takes Python: the command has no flag for it." * bool(_ONLY_IN_PYTHON.search(message))
    return re.sub(pattern, as_flag, message) + hint


def _show(answer: _Answer, *, as_json: bool) -> None:
    if as_json:
        out(json.dumps({"format": _FORMAT, "trtkit": __version__, **vars(answer)}, allow_nan=False), utf8=True)
    elif answer.error:
        tell("error" if answer.status != INTERRUPTED else None, answer.error["message"])
    else:
        out(answer.text or answer.result, utf8=answer.text is not None)
        for path in answer.written:
            tell(None, f"Wrote {path}")


@contextlib.contextmanager
def _noticing_ctrl_c() -> Iterator[None]:
    """Libraries turn an interruption into errors of their own, and it also ends the children that they wait for."""
    noticed = []

    def interrupt(*_: object) -> NoReturn:
        noticed.append(True)
        raise KeyboardInterrupt

    is_usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (is_usual and threading.current_thread() is threading.main_thread()):
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if noticed:
            raise KeyboardInterrupt
