"""Send runners and validators to another process of the same program."""

from __future__ import annotations

import io
import sys
import threading
from types import FunctionType
from typing import Any

import cloudpickle

from trtkit.errors import OptionError, brief
from trtkit.loaders.base import Loaded, Loader

_registry_lock = threading.RLock()  # cloudpickle's list of modules to send whole is global


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._modules = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        self.registered: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        # The other process then checks the very engines that this one holds, and need not build them again.
        if isinstance(value, Loader) and not isinstance(value, Loaded) and value._is_at_hand():
            return Loaded, (value(),)
        if isinstance(value, type | FunctionType) and value.__module__ not in self._modules:
            self._modules.add(name := value.__module__)
            if name in sys.modules and not _can_be_imported(name):  # such as a test that pytest loaded by its path
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.registered.append(sys.modules[name])
        return super().reducer_override(value)


def _can_be_imported(module: str) -> bool:
    package = module.partition(".")[0]
    return any(finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))


def pack(value: object, what: str) -> bytes:
    """Functions and classes of a script or a notebook go along, so the other side imports no `__main__`."""
    file = io.BytesIO()
    with _registry_lock:
        packer = _Packer(file)
        try:
            packer.dump(value)
        except (TypeError, AttributeError, NotImplementedError, cloudpickle.pickle.PicklingError) as error:
            raise OptionError(
                f"{what} cannot be sent to another process: {brief(error)}. "
                "Make what cannot be pickled inside the function that uses it, or load the model from a file."
            ) from error
        finally:
            for module in packer.registered:
                cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()
