"""What calibration found. The model carries it, through its rewrites and into builds for new shapes."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from trtkit.tensors import Array

_KEY = "trtkit.quantization"


@dataclass(frozen=True, eq=False)
class Scale:
    """A tensor is quantised as `(x - mean) * gain` if it has a gain, else as it is. Both hold a value a channel."""

    step: float
    mean: Array | None = None
    gain: Array | None = None

    def prepared(self, rows: Array) -> Array:
        return rows if self.gain is None else (rows - self.mean) * self.gain

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Scale:
        vectors = {name: np.array(values, np.float32) for name, values in fields.items() if name != "step"}
        return cls(float(fields["step"]), **vectors)


@dataclass(frozen=True)
class Verdict:
    """On one node: the name of its operand's scale, or why it is not quantised."""

    tensor: str | None = None
    reason: str | None = None
    trained: bool = False

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value}


def record(model: ir.Model, scales: Mapping[str, Scale], verdicts: Mapping[ir.Node, Verdict]) -> None:
    model.metadata_props[_KEY] = json.dumps({name: scale.to_json() for name, scale in scales.items()})
    for node, verdict in verdicts.items():
        node.metadata_props[_KEY] = json.dumps(verdict.to_json())


def recorded_scales(model: ir.Model) -> dict[str, Scale]:
    return {name: Scale.from_json(fields) for name, fields in json.loads(model.metadata_props.get(_KEY, "{}")).items()}


def verdict_on(node: ir.Node) -> Verdict | None:
    return Verdict(**json.loads(node.metadata_props[_KEY])) if _KEY in node.metadata_props else None


def forget(model: ir.Model) -> None:
    model.metadata_props.pop(_KEY, None)
    for node in model.graph:
        node.metadata_props.pop(_KEY, None)
