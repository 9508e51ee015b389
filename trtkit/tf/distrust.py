"""Name the ops that must stay on TensorFlow, since ONNX or ONNX Runtime would get them wrong or not load them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_CHECKS: dict[str, Callable[[Any], str | None]] = {}


def reason_to_distrust(op: Any) -> str | None:
    """`op` is a `tf.Operation`."""
    check = _CHECKS.get(op.type)
    return check(op) if check else None
