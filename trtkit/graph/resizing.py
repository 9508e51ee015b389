"""Build one engine again, for sizes that TensorFlow has just given it."""

from __future__ import annotations

import dataclasses
import logging

import onnx_ir as ir

from trtkit.errors import ShapeError
from trtkit.graph.program import Step
from trtkit.onnx.editing import name_of
from trtkit.onnx.packing import pack, unpack
from trtkit.tensors import Arrays, public_name
from trtkit.trt.builder import Builder
from trtkit.trt.library import TensorRT
from trtkit.trt.protocol import Refusal

_log = logging.getLogger("trtkit")


def resized(step: Step, feed: Arrays, library: TensorRT, timeout: float | None) -> Step:
    shapes = {public_name(name): array.shape for name, array in feed.items()}
    _log.warning(
        "Building a TensorRT engine for the shapes %s, which a TensorFlow segment gave. "
        "Resizing or padding its result to a fixed size in the model avoids this wait.",
        shapes,
    )

    def rebuilt(old: Step) -> Step:
        assert old.request is not None
        model = unpack(old.model)
        for value in model.graph.inputs:
            value.shape = ir.Shape(feed[name_of(value)].shape)
        values = {name: [feed[name].ravel().tolist()] * 3 for name in old.request.values}
        packed, request = pack(model), dataclasses.replace(old.request, shapes={}, values=values)
        if isinstance(plan := builder.build(packed, request), Refusal):
            raise ShapeError(f"No engine takes the shapes {shapes}: {plan.reason}. Check the feed.")
        standby = old.standby and rebuilt(old.standby)
        return dataclasses.replace(old, shapes={}, model=packed, plan=plan, request=request, standby=standby)

    with Builder(library, timeout) as builder:
        return rebuilt(step)
