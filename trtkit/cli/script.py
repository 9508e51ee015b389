"""Calls of the public API that can be both run and printed, so that a command and its script cannot differ."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

import trtkit
from trtkit.display import as_python

_WIDTH = 120


class Code:
    """An expression. Calling it, or taking an attribute, gives a longer one; nothing runs until `evaluate`."""

    def __init__(self, head: str, value: Callable[[], Any], arguments: list[str] | None = None) -> None:
        self._head, self._value, self._arguments = head, value, arguments

    def __repr__(self) -> str:
        return self._head if self._arguments is None else f"{self._head}({', '.join(self._arguments)})"

    def __getattr__(self, name: str) -> Code:
        return Code(f"{self!r}.{name}", lambda: getattr(self._value(), name))

    def __call__(self, *arguments: Any, **options: Any) -> Code:
        written = [*map(_written, arguments), *(f"{name}={_written(value)}" for name, value in options.items())]
        return Code(repr(self), lambda: self._value()(*evaluate(arguments), **evaluate(options)), written)


class _Api:
    def __getattr__(self, name: str) -> Code:
        return Code(name, lambda: getattr(trtkit, name))


api = _Api()


def evaluate(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: evaluate(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(evaluate, value))
    return value._value() if isinstance(value, Code) else value


def _written(value: Any) -> str:
    return as_python(value, _literal)


def _literal(value: Any) -> str:
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


class Script:
    """Statements, one of which gives `result`. It is printed at the end.

    Attributes:
        notes: What the user must know of how it runs. They are printed first.
        is_verdict: Whether a false result is a failure.
    """

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.is_verdict = False
        self._statements: list[tuple[str | None, Code, Callable[[], Any]]] = []

    def let(self, name: str, code: Code) -> Code:
        """Name what costs nothing to make, such as a loader. It is made now, so that a bad option raises now."""
        taken = {name for name, _, _ in self._statements}
        name = next(n for n in (name, *(f"{name}_{i + 2}" for i in range(len(taken)))) if n not in taken)
        evaluate(variable := self.do(code, name))
        return variable

    def do(self, code: Code, name: str | None = None) -> Code:
        self._statements.append((name, code, value := functools.cache(code._value)))
        return Code(name or "", value)

    def result(self, code: Code, *, is_verdict: bool = False) -> Code:
        self.is_verdict = is_verdict
        return self.do(code, "result")

    def run(self) -> Any:
        return {name: value() for name, _, value in self._statements}["result"]

    def __str__(self) -> str:
        lines = [f"print({note!r})" for note in self.notes]
        lines += [_wrapped(f"{name} = " if name else "", code) for name, code, _ in self._statements]
        lines += ["print(result)", *["raise SystemExit(0 if result else 1)"] * self.is_verdict]
        body = "\n".join(lines)
        used = sorted({node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)} & {*trtkit.__all__})
        if len(imports := f"from trtkit import {', '.join(used)}") > _WIDTH:
            imports = _one_a_line("from trtkit import ", used)
        return f"{imports}\n\n{body}"


def _wrapped(start: str, code: Code) -> str:
    line = f"{start}{code!r}"
    return _one_a_line(start + code._head, code._arguments) if len(line) > _WIDTH and code._arguments else line


def _one_a_line(start: str, items: list[str]) -> str:
    return "\n".join([f"{start}(", *(f"    {item}," for item in items), ")"])
