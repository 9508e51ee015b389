"""Build one engine again, for sizes that TensorFlow has just given it."""

from __future__ import annotations

import dataclasses
import logging

import onnx_ir as ir

from trtkit.errors import ShapeError
from trtkit.graph.program import Step
from trtkit.graph.rebuild import built_again
from trtkit.onnx.editing import name_of
from trtkit.onnx.packing import pack, unpack
from trtkit.tensors import Arrays, public_name
from trtkit.trt.builder import Builder
from trtkit.trt.library import TensorRT

_log = logging.getLogger("trtkit")


def resized(step: Step, feed: Arrays, library: TensorRT, timeout: float | None) -> Step:
    shapes = {public_name(name): array.shape for name, array in feed.items()}
    _log.warning(
        "Building a TensorRT engine for the shapes %s, which a TensorFlow segment gave. "
        "Resizing or padding its result to a fixed size in the model avoids this wait.",
        shapes,
    )

    def refused(reason: str) -> ShapeError:
        return ShapeError(f"No engine takes the shapes {shapes}: {reason}. Check the feed.")

    with Builder(library, timeout) as builder:
        return built_again(_pinned(step, feed), builder, refused)


def _pinned(step: Step, feed: Arrays) -> Step:
    assert step.request is not None
    model = unpack(step.model)
    for value in model.graph.inputs:
        value.shape = ir.Shape(feed[name_of(value)].shape)
    values = {name: [feed[name].ravel().tolist()] * 3 for name in step.request.values}
    request, standby = (
        dataclasses.replace(step.request, shapes={}, values=values),
        step.standby and _pinned(step.standby, feed),
    )
    return dataclasses.replace(step, shapes={}, model=pack(model), request=request, standby=standby)
