"""The facts of an ONNX or TensorFlow model."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from trtkit.tensors import TensorSpec, public_name
from trtkit.tf.graph import TfGraph

Facts = dict[str, Any]


def of_model(model: Any, list_nodes: bool) -> Facts:
    facts, nodes = _of_tf(model) if isinstance(model, TfGraph) else _of_onnx(model)
    counts = collections.Counter(node["op"] for node in nodes).most_common()
    facts |= {"node_count": len(nodes), "ops": [{"op": op, "count": count} for op, count in counts]}
    return facts | ({"nodes": nodes} if list_nodes else {})


def of_signatures(path: Path) -> Facts:
    from tensorflow.python.saved_model.loader_impl import parse_saved_model

    graphs = parse_saved_model(str((path if path.is_dir() else path.parent).absolute())).meta_graphs
    return {"signatures": sorted({key for graph in graphs for key in graph.signature_def if not key.startswith("__")})}


def of_ends(inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec]) -> Facts:
    return {
        side: [
            {
                "name": public_name(name),
                "dtype": spec.dtype.name,
                "shape": None if spec.shape is None else [*spec.shape],
            }
            for name, spec in specs.items()
        ]
        for side, specs in (("inputs", inputs), ("outputs", outputs))
    }


def _of_tf(graph: TfGraph) -> tuple[Facts, list[Facts]]:
    functions = graph.graph_def.library.function
    nodes = [*graph.graph_def.node, *(node for function in functions for node in function.node_def)]
    constants = (node.attr["value"].tensor.tensor_shape.dim for node in nodes if node.op == "Const")
    facts = {"constant_values": sum(math.prod(size.size for size in sizes) for sizes in constants)}
    listed = [{"name": node.name, "op": node.op, "inputs": list(node.input)} for node in nodes]
    return facts | of_ends(graph.inputs, graph.outputs), listed


def _of_onnx(model: Any) -> tuple[Facts, list[Facts]]:
    from trtkit.onnx.external import all_tensors
    from trtkit.onnx.io import declared_ends

    facts = {
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "opsets": [f"{opset.domain or 'ai.onnx'} {opset.version}" for opset in model.opset_import],
        "constant_values": sum(math.prod(tensor.dims) for tensor in all_tensors(model)),
        **of_ends(*declared_ends(model)),
    }
    declared = {public_name(v.name): v.type.tensor_type.shape.dim for v in (*model.graph.input, *model.graph.output)}
    for end in facts["inputs"] + facts["outputs"]:
        for axis, size in enumerate(end["shape"] or ()):
            name = declared[end["name"]][axis].dim_param
            end["shape"][axis] = name if name and not name.startswith("unk__") else size  # ONNX makes those up
    return facts, [
        {"name": node.name, "op": node.op_type, "inputs": list(node.input), "outputs": list(node.output)}
        for node in _with_inner(model.graph.node)
    ]


def _with_inner(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_inner(attribute.g.node)
