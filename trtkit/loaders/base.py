"""The base class of loaders."""

from __future__ import annotations

import abc
import inspect
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

from trtkit.display import as_python
from trtkit.errors import OptionError
from trtkit.files import as_path
from trtkit.optional import is_keras_model, is_tf_function
from trtkit.tensors import ShapeRange
from trtkit.watch import Unchanged, recording, watch

T = TypeVar("T")
Source: TypeAlias = T | Callable[[], T]


class _Memo(Generic[T]):
    """A loader's last value. It stays behind when the loader is pickled or copied."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.last: tuple[T, list[Unchanged]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class Loader(abc.ABC, Generic[T]):
    """A recipe for a value. Call it to get the value, which is kept until what it came from changes.

    Subclasses are frozen dataclasses that check their options in `__post_init__` and work in `_load`.
    """

    _call: str
    _memo: _Memo[T]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        loader = super().__new__(cls)
        arguments = [*map(_show, args), *(f"{name}={_show(value)}" for name, value in kwargs.items())]
        loader._set(_call=f"{cls.__name__}({', '.join(arguments)})", _memo=_Memo())
        return loader

    def __repr__(self) -> str:
        return self._call

    def __call__(self) -> T:
        value = self._current()
        watch(lambda: self._current() is value)
        return value

    if not TYPE_CHECKING:  # which would then let every name pass

        def __getattr__(self, name):
            problem = f"{type(self).__name__!r} object has no attribute {name!r}"
            advice = f". It is a loader: call it to get its value, as in loader().{name}"
            raise AttributeError(problem + advice * (not name.startswith("_")))

    @abc.abstractmethod
    def _load(self) -> T: ...

    def _set(self, **fields: object) -> None:
        """Store checked options while the loader is being made."""
        vars(self).update(fields)

    def _is_at_hand(self) -> bool:
        """Whether another process should get the value rather than the recipe."""
        with self._memo.lock:
            return self._memo.last is not None and _all_hold(self._memo.last[1])

    def _current(self) -> T:
        memo = self._memo
        with memo.lock:
            if memo.last is None or not _all_hold(memo.last[1]):
                memo.last = None
                with recording() as checks:
                    memo.last = self._load(), checks
            return memo.last[0]


@dataclass(frozen=True, eq=False, repr=False)
class Loaded(Loader[T]):
    """Stands in for a loader that has run in another process."""

    value: T

    def _load(self) -> T:
        return self.value


def _all_hold(checks: list[Unchanged]) -> bool:
    try:
        return all(unchanged() for unchanged in checks)
    except Exception:
        # A source that now fails has changed. Loading again raises its error, if it is still used.
        return False


def is_lazy(source: object) -> bool:
    return callable(source) and not is_keras_model(source) and not is_tf_function(source)


def resolve(source: Any) -> Any:
    """The value of a source: itself, or what a loader or a function gives."""
    while is_lazy(source):
        source = source()
    return source


def check_lazy(source: Any, what: str) -> None:
    try:
        inspect.signature(source).bind()
    except TypeError:
        raise OptionError(
            f"{what} got {_show(source)}, which needs arguments. Pass a value, a loader, or a function of no arguments."
        ) from None
    except ValueError:
        pass  # Some built-in callables have no signature.


def check_source(source: object, what: str, accepts: Callable[[object], bool], wanted: str, advice: str) -> None:
    """A source must be a value that passes `accepts`, or able to give a value later."""
    if is_lazy(source):
        check_lazy(source, what)
    elif not accepts(source):
        raise OptionError(f"{what} takes {wanted}, not {type(source).__name__}. {advice}.")


def check_path_source(source: object, what: str) -> None:
    if is_lazy(source):
        check_lazy(source, what)
    else:
        as_path(source, what)


def resolve_path(source: object, what: str) -> Path:
    return as_path(resolve(source), what)


def _show(value: object) -> str:
    """An argument as it was written, or a short stand-in for a model or data."""
    return as_python(value, _show_item)


def _show_item(value: object) -> str:
    if isinstance(value, Loader | ShapeRange | str | int | float | set | os.PathLike | None):
        return repr(value)
    if inspect.isroutine(value):
        return value.__name__
    return f"<{type(value).__name__}>"
