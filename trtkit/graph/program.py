"""A model converted for one set of shapes: all that a runner needs, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from trtkit.cutoffs import Cutoffs
from trtkit.graph.report import Report
from trtkit.mapped import Blob, PackedModel
from trtkit.shape_plans import ShapePlan
from trtkit.tensors import Shape, ShapeRange, TensorSpec
from trtkit.trimming import Trimming
from trtkit.trt.protocol import Request


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """A segment, as an ONNX model and, if it is on TensorRT, as the engine built from just that model."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    shapes: dict[str, ShapeRange]  # what the engine takes from earlier steps
    model: PackedModel
    plan: Blob | None
    request: Request | None = None  # how the engine was built
    # An engine with the fast form of NMS also gives this flag. Where it is 0, the standby's outputs count instead.
    exact: str | None = None
    standby: Step | None = None
    # Whether the engine holds one, noted so that a runner need not parse the model.
    fp32_convolution: bool | None = None

    @property
    def plans(self) -> list[Blob]:
        return [step.plan for step in (self, self.standby) if step is not None and step.plan is not None]


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    steps: tuple[Step, ...]
    shapes: ShapePlan
    outputs: dict[str, TensorSpec]  # by the names that the steps use
    package: str
    version: str
    report: Report
    trimming: Trimming
    cutoffs: Cutoffs | None
    gpu: str | None = None  # the one that the engines are tied to, if any

    def covers(self, shapes: Mapping[str, Shape]) -> bool:
        return all(any(shapes[name] in planned for planned in ranges) for name, ranges in self.shapes.items())
