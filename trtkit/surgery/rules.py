"""The types and shapes of one node's results: by ONNX's rule, then by the sizes that it is given, then by a run."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import onnx
import onnx_ir as ir

from trtkit.folding.propagate import infer
from trtkit.onnx.editing import subgraphs, written
from trtkit.onnx.pooling import POOLS, axes_with_a_disputed_window
from trtkit.surgery.measuring import measure
from trtkit.surgery.sizes import MOST_SIZES, Operands, Size, result_sizes, sizes_of

Found = tuple[ir.TypeProtocol | None, list[Size] | None]
_PLAIN = (int, float, str, bytes, tuple)


def result_types(model: ir.Model, node: ir.Node, contents: Operands) -> list[Found] | None:
    """`None` for an op that nothing knows. Raises `ShapeError` if the node cannot take its inputs."""
    understood = infer(model, node)
    kinds, shapes = [value.type for value in written(node)], list(map(sizes_of, written(node)))
    if any(map(_is_open, shapes)) and node.inputs and not node.domain:
        shapes[0] = _completed(shapes[0], result_sizes(node, contents))
    if any(map(_is_open, shapes)) and not subgraphs(node) and (measured := measure(model, node)):
        understood = True
        kinds = [kind or ir.TensorType(dtype) for kind, (dtype, _) in zip(kinds, measured, strict=True)]
        shapes = [_completed(known, sizes) for known, (_, sizes) in zip(shapes, measured, strict=True)]
    if disputed := axes_with_a_disputed_window(node):  # ONNX's checker would contradict the real size
        shapes = [sizes and [None if at in disputed else size for at, size in enumerate(sizes)] for sizes in shapes]
    return list(zip(kinds, shapes, strict=True)) if understood else None


def follows_onnx(node: onnx.NodeProto) -> bool:
    """Whether ONNX's inference has a rule for it that is beyond dispute."""
    disputed = node.op_type in POOLS and any(field.name == "ceil_mode" and field.i for field in node.attribute)
    return not (node.domain or disputed)


def likeness(node: ir.Node, contents: Operands) -> Hashable | None:
    """The same for two nodes only if `result_types` is."""
    attributes = [(name, attribute.value) for name, attribute in node.attributes.items()]
    if subgraphs(node) or not all(isinstance(value, _PLAIN) for _, value in attributes):
        return None
    operands: list[Hashable] = []
    for value, content in zip(node.inputs, contents, strict=True):
        if value is None:
            operands.append(None)
        elif value.shape is None or not isinstance(value.type, ir.TensorType):
            return None
        elif (tensor := value.const_value) is not None and tensor.dtype != ir.DataType.STRING:
            operands.append((tensor.dtype, tensor.shape.dims, tensor.size <= MOST_SIZES and tensor.tobytes()))
        else:
            operands.append((value.dtype, *(sizes_of(value) or ()), content is not None and tuple(content.flat)))
    return node.domain, node.op_type, *attributes, *operands, tuple(bool(value.name) for value in node.outputs)


def _is_open(sizes: Sequence[Size] | None) -> bool:
    return sizes is None or None in sizes


def _completed(known: list[Size] | None, more: list[Size] | None) -> list[Size] | None:
    if known is None or more is None or len(known) != len(more):
        return more if known is None else known
    return [b if a is None else a for a, b in zip(known, more, strict=True)]
