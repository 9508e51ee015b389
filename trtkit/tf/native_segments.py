"""Read a graph that TF-TRT has converted through the functions that it keeps for when an engine fails."""

from __future__ import annotations

from typing import Any

from trtkit.errors import ConversionError
from trtkit.tf.functions import become_call
from trtkit.tf.nodes import become, data_inputs

_ENGINES = {"TRTEngineOp", "TRTCalibOp"}


def use_native_segments(graph_def: Any) -> None:
    """TensorFlow need not know TF-TRT's ops, since none is left."""
    signatures = {function.signature.name: function.signature for function in graph_def.library.function}
    _replace_ops(graph_def.node, signatures)
    for function in graph_def.library.function:
        if ports := _replace_ops(function.node_def, signatures):
            for node in function.node_def:
                node.input[:] = [_moved(tensor, ports) for tensor in node.input]
            function.ret.update({name: _moved(tensor, ports) for name, tensor in function.ret.items()})


def _replace_ops(nodes: Any, signatures: dict[str, Any]) -> dict[str, str]:
    """Gives the new name of each replaced node's output, by which a function refers to it."""
    ports = {}
    for node in nodes:
        if node.op in _ENGINES:
            native = _native_segment(node, signatures)
            types = ([argument.type for argument in side] for side in (native.input_arg, native.output_arg))
            become_call(node, native.name, data_inputs(node), *types)
            ports[node.name] = "output"
        elif node.op == "CreateTRTResourceHandle":  # a SavedModel loads its cached engines into this
            become(node, "MutexV2", [])
            ports[node.name] = "resource"
        elif node.op == "InitializeTRTResource":
            become(node, "NoOp", [])
    return ports


def _native_segment(node: Any, signatures: dict[str, Any]) -> Any:
    # Up to TensorFlow 1.14 the attribute is a string, and since then a function.
    for name in (node.attr["segment_func"].func.name, node.attr["segment_funcdef_name"].s.decode(errors="replace")):
        if name in signatures:
            return signatures[name]
    raise ConversionError(
        f"{node.name!r} is a {node.op} whose native segment is not in the graph, and no other TensorRT can read its "
        "engine. Load the model as it was before TF-TRT converted it."
    )


def _moved(tensor: str, ports: dict[str, str]) -> str:
    name, *rest = tensor.split(":")
    return ":".join([name, ports[name], *rest[1:]]) if rest and name in ports else tensor
