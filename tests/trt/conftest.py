import sys

import pytest


@pytest.fixture
def driver_calls(monkeypatch):
    """The names and arguments of the CUDA calls that trtkit makes."""
    from trtkit.trt import cuda, engine  # noqa: F401 (imports all that calls the driver)

    calls, real = [], cuda.call

    def recorded(function, *arguments):
        calls.append((function.__name__, arguments))
        return real(function, *arguments)

    for name, module in list(sys.modules.items()):
        if name.startswith("trtkit.trt.") and getattr(module, "call", None) is real:
            monkeypatch.setattr(module, "call", recorded)
    return calls
