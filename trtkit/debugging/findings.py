"""What a comparison of layers finds of one tensor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

EXPORT, ENGINE = "export", "engine"


@dataclass(frozen=True)
class Layer:
    """A tensor of the source model.

    Attributes:
        depth: The most nodes between an input and it.
        errors: By step, the largest error as a share of the tensor's largest value; infinite for a wrong NaN or Inf.
        faults: What is wrong, for each step in which it fails the validators.
    """

    name: str
    op: str
    depth: int
    errors: Mapping[str, float]
    faults: Mapping[str, str]


@dataclass(frozen=True)
class Divergence:
    """`step` is `"export"`, from TensorFlow to ONNX, or `"engine"`, from ONNX to TensorRT."""

    name: str
    op: str
    step: str
    message: str
