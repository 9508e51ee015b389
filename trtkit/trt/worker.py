"""The child process that parses and builds, so that a crash in TensorRT takes nothing else with it."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import threading
import time
from typing import IO, Any

from trtkit.errors import FileError
from trtkit.mapped import PackedModel, shedding, spill
from trtkit.processes import forbid_core_dumps
from trtkit.trt.error_log import tidy
from trtkit.trt.library import TensorRT, find_tensorrt
from trtkit.trt.plugins import load_plugins
from trtkit.trt.protocol import WORKER_FAILED, Places, Refusal, Request, receive, receive_in_blocks, send


def build(library: TensorRT, model: PackedModel, places: Places, request: Request) -> Any:
    """The serialized engine, or a `Refusal`."""
    api = library.api
    library.errors.clear()
    builder = api.Builder(library.logger)
    network = builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = api.OnnxParser(network, library.logger)
    if not _parse(parser, model, places):
        found = [parser.get_error(index) for index in range(parser.num_errors)]
        reasons = {error.node_name(): _parser_reason(error) for error in reversed(found)}
        first = _parser_reason(found[0]) if found else "TensorRT cannot parse it"
        return Refusal(first, nodes={name: reason for name, reason in reasons.items() if name})

    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    shape_inputs = [tensor.name for tensor in inputs if tensor.is_shape_tensor]
    if unknown := [name for name in shape_inputs if name not in request.values]:
        return Refusal("it takes a shape from data, which no engine can be planned for", inputs=unknown)
    if request.parse_only:
        return b""
    # Not before the network is made: a parser that finds a recorder there crashes when it is freed.
    builder.error_recorder = library.errors
    config = builder.create_builder_config()
    (config.set_flag if request.tf32 else config.clear_flag)(api.BuilderFlag.TF32)
    if request.shapes or shape_inputs:
        config.set_preview_feature(api.PreviewFeature.RUNTIME_ACTIVATION_RESIZE_10_10, request.memory_follows_shapes)
        profile = builder.create_optimization_profile()
        for name, bounds in request.shapes.items():
            profile.set_shape(name, *bounds)
        for name in shape_inputs:
            profile.set_shape_input(name, *request.values[name])
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    return Refusal(f"TensorRT cannot build it: {library.errors.take()}") if plan is None else plan


def _parse(parser: Any, model: PackedModel, places: Places) -> bool:
    if model.weights is None:
        return parser.parse(model.content)
    address = model.weights.ctypes.data
    loaded = parser.load_model_proto(model.content)
    loaded = loaded and all(parser.load_initializer(name, address + at, size) for name, (at, size) in places.items())
    return loaded and parser.parse_model_proto()


def _parser_reason(error: Any) -> str:
    description = tidy(error.desc())
    # An assertion that always fails, or the search for a plugin that ends the search for any unknown op.
    if description == "false" or "Plugin not found" in description:
        return f"TensorRT does not support {error.node_operator()}"
    return f"TensorRT cannot parse it: {description}"


def _answer(library: TensorRT, requests: IO[bytes], replies: IO[bytes]) -> None:
    header, content = receive(requests)
    places, weights = receive_in_blocks(requests)
    model = PackedModel(content, spill(weights) if places else None)
    load_plugins(library, header.pop("plugins"))
    try:
        with shedding():
            result = build(library, model, places, Request(**header))
    except (RuntimeError, ValueError, TypeError) as error:
        result = Refusal(f"TensorRT cannot build it: {tidy(str(error))}")
    if isinstance(result, Refusal):
        send(replies, dataclasses.asdict(result))
    else:
        send(replies, None, memoryview(result))


def _end_with_parent() -> None:
    """A build that hangs would never notice that its input has closed."""
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main(package: str) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # TensorRT prints to standard output
    forbid_core_dumps()
    library = find_tensorrt(package)
    send(replies, None)
    with contextlib.suppress(EOFError):
        while True:
            try:
                _answer(library, sys.stdin.buffer, replies)
            except FileError as error:
                print(error, file=sys.stderr, flush=True)
                os._exit(WORKER_FAILED)


if __name__ == "__main__":
    main(sys.argv[1])
