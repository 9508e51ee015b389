"""Collect TensorRT's errors, which its calls report only as `False` or `None`."""

from __future__ import annotations

import re
from typing import Any

from trtkit.errors import brief


def make_error_log(api: Any) -> Any:
    """An `IErrorRecorder`, whose `take()` gives the first error and forgets all."""

    class ErrorLog(api.IErrorRecorder):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self._errors: list[tuple[Any, str]] = []

        def report_error(self, code: Any, description: str) -> bool:
            self._errors.append((code, description))
            return False

        def num_errors(self) -> int:
            return len(self._errors)

        def get_error_code(self, index: int) -> Any:
            return self._errors[index][0]

        def get_error_desc(self, index: int) -> str:
            return self._errors[index][1]

        def has_overflowed(self) -> bool:
            return False

        def clear(self) -> None:
            self._errors = []

        def take(self) -> str:
            errors, self._errors = self._errors, []
            return tidy(errors[0][1]) if errors else "it gave no reason"

    return ErrorLog()


def tidy(message: str) -> str:
    """A message of TensorRT's without the places in NVIDIA's source."""
    message = re.sub(r"\s*\bIn \S+ at \S+:\d+", "", message)
    return brief(re.sub(r"\[checkMacros.*|\S+::\S+: Error Code \d+: ", "", message, flags=re.DOTALL), 400)
