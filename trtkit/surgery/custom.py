"""Let the user's function edit a model, and put the result in order."""

from __future__ import annotations

from collections.abc import Callable

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from trtkit.errors import ConversionError, OptionError, ShapeError, brief
from trtkit.onnx.editing import as_tensor, fresh_name
from trtkit.surgery.draft import Draft, clean, sort
from trtkit.surgery.shapes import Findings, computed_values


def edit_graph(draft: Draft, edit: Callable[[ir.Model], object]) -> None:
    unread: dict[object, ir.TensorProtocol] = {}

    def lend(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        """A copy that can be written to. That of numbers is made only if it is read."""
        if tensor.dtype == ir.DataType.STRING:
            return as_tensor(tensor.numpy().copy(), tensor.name)

        def copy() -> ir.TensorProtocol:
            unread.pop(lent, None)
            return ir.Tensor(tensor.numpy().copy(), tensor.dtype, name=tensor.name)

        lent = ir.LazyTensor(copy, tensor.dtype, ir.Shape(tensor.shape.numpy()), cache=True, name=tensor.name)
        unread[lent] = tensor
        return lent

    draft.change_tensors(lend)
    result = edit(draft.model)
    result = result.model if isinstance(result, ir.passes.PassResult) else result
    if isinstance(result, onnx.ModelProto | ir.Graph):
        raise OptionError(f"edit returned a {type(result).__name__}. Return an onnx_ir.Model, or edit in place.")
    draft.model = result if isinstance(result, ir.Model) else draft.model
    draft.change_tensors(lambda tensor: unread.get(tensor, tensor))
    _put_in_order(draft.model)


def _put_in_order(model: ir.Model) -> None:
    try:
        if not model.graph.outputs:
            raise ValueError("it has no outputs.")
        _adopt_constants(model)
        for node in model.graph.all_nodes():
            model.opset_imports.setdefault(node.domain, node.version or 1)
        clean(model)
        sort(model)
        clean(model)
        left_out = [v for node in model.graph.all_nodes() for v in node.outputs if v.name == "" and not v.uses()]
        common.NameFixPass()(model)
        for value in left_out:
            value.name = value.name if value.is_graph_output() else ""
        findings = Findings(model, strict=True)
    except (ValueError, ShapeError, ir.passes.PassError) as error:
        kind = ShapeError if isinstance(error, ShapeError) else ConversionError
        raise kind(f"The edit left a broken model: {brief(error).rstrip('.')}. Correct the edit.") from error
    for value in computed_values(model):
        if findings.refutes(value) or (value.is_graph_output() and None in (value.type, value.shape)):
            findings.write(value)


def _adopt_constants(model: ir.Model) -> None:
    """Register those that the edit only made, and follow the new types and shapes of those that it replaced."""
    for node in model.graph.all_nodes():
        for value in node.inputs:
            if value is None or value.const_value is None or value.producer() is not None:
                continue
            value.dtype, value.shape = value.const_value.dtype, ir.Shape(value.const_value.shape.numpy())
            if value.graph is None:
                if not value.name or value.name in model.graph.initializers:
                    value.name = fresh_name(model.graph, value.name or "constant")
                model.graph.register_initializer(value)
