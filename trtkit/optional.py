"""Import the packages that come with an extra."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from trtkit.errors import MissingPackageError, brief


def install_line(extra: str) -> str:
    return f'pip install "trtkit[{extra}]"'


def require(module: str, extra: str) -> Any:
    """The module, or an error that names the line which installs it."""
    try:
        return importlib.import_module(module)
    except Exception as error:  # beside a wrong version of another package, an import can raise anything
        cause = brief(error) if isinstance(error, ImportError | OSError) else f"{type(error).__name__}: {brief(error)}"
        raise MissingPackageError(
            f"This needs {module}, which cannot be imported ({cause}). Run: {install_line(extra)}"
        ) from error


def is_instance(value: object, module: str, dotted_name: str) -> bool:
    """`isinstance` that imports nothing: a module that is not loaded has no instances."""
    kind: Any = sys.modules.get(module)
    for name in dotted_name.split("."):
        kind = getattr(kind, name, None)
    return kind is not None and isinstance(value, kind)


def is_keras_model(value: object) -> bool:
    return is_instance(value, "keras", "Layer")


def is_tf_function(value: object) -> bool:
    return is_instance(value, "tensorflow", "types.experimental.Callable")


def is_tf_dataset(value: object) -> bool:
    return is_instance(value, "tensorflow", "data.Dataset")
