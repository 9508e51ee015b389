"""The functions in a `GraphDef`'s library."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trtkit.errors import ConversionError, brief
from trtkit.tf.nodes import all_nodes, become, clear_placement, reach
from trtkit.tf.runtime import run_grappler, tf
from trtkit.tf.tiled_nms import mark_tiled_nms

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}


def become_call(node: Any, function: str, inputs: list[str], in_types: Iterable[int], out_types: Iterable[int]) -> None:
    types = {"Tin": list(in_types), "Tout": list(out_types)}
    become(node, "StatefulPartitionedCall", inputs)
    node.attr["f"].func.name = function
    for name, dtypes in types.items():
        node.attr[name].list.type[:] = dtypes


def functions_by_name(graph_def: Any) -> dict[str, Any]:
    return {function.signature.name: function for function in graph_def.library.function}


def called_functions(node: Any) -> Iterator[str]:
    """Those that its attributes name."""
    for attribute in node.attr.values():
        yield from (function.name for function in (attribute.func, *attribute.list.func) if function.name)


def needed_functions(nodes: Iterable[Any], functions: Mapping[str, Any]) -> set[str]:
    """Those of `functions` that the nodes call, directly or not."""

    def direct(callers: Iterable[Any]) -> list[str]:
        return [name for node in callers for name in (node.op, *called_functions(node)) if name in functions]

    return reach(direct(nodes), lambda name: direct(functions[name].node_def)) if functions else set()


def drop_unused_functions(graph_def: Any) -> None:
    used = needed_functions(graph_def.node, functions_by_name(graph_def))
    graph_def.library.function.sort(key=lambda function: (function.signature.name not in used, function.signature.name))
    del graph_def.library.function[len(used) :]
    graph_def.library.ClearField("gradient")


def inline_calls(graph_def: Any, keep: Iterable[str]) -> None:
    """Replace calls by the nodes of their functions. Loops and conditions keep theirs."""
    calls = _CALLS | set(functions_by_name(graph_def))
    if not any(node.op in calls for node in graph_def.node):
        return
    drop_unused_functions(graph_def)
    for function in graph_def.library.function:
        function.attr.pop("api_implements", None)  # Grappler would wait for a device to choose by
    for node in all_nodes(graph_def):
        node.attr.pop("_lower_using_switch_merge", None)
    try:
        inlined = run_grappler(graph_def, keep, optimizers=["function"], function_optimization="AGGRESSIVE")
    except (ValueError, tf.errors.OpError) as error:
        raise ConversionError(
            f"TensorFlow {tf.__version__} cannot read the model's functions: {brief(error)} "
            "If it uses custom ops, call tf.load_op_library first; otherwise export it again."
        ) from error
    mark_tiled_nms(graph_def.library.function, inlined)
    clear_placement(inlined)
    graph_def.CopyFrom(inlined)
