"""Run tf2onnx's optimisers, corrected, and without the bookkeeping that takes most of their time."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnx

from trtkit.tf.corrections import tf2onnx
from trtkit.tf.corrections.einsum import plain_terms


class _Transposes(tf2onnx.optimizer.TransposeOptimizer):  # type: ignore[misc]
    def _add_handler(self, transpose: Any, node: Any) -> bool:
        """The original also takes any constant added to a convolution for its bias, and fails on a scalar."""
        return self._handle_node_having_branches(transpose, node)

    def _handle_nhwc_tranpose(self, transpose: Any) -> bool:
        """The original pushes one into a loop's body that reads it, and can leave both graphs broken.

        It also pushes one past an op that broadcasts it to a higher rank.
        """
        users = self._g.find_output_consumers(transpose.output[0])
        if any(user.graph is not transpose.graph for user in users):
            return False
        ranks = [self._g.get_rank(tensor) or 0 for user in users for tensor in user.input]
        return max(ranks, default=0) <= len(transpose.get_attr_value("perm")) and super()._handle_nhwc_tranpose(
            transpose
        )


class _GlobalPools(tf2onnx.optimizer.GlobalPoolOptimizer):  # type: ignore[misc]
    def _optimize_reduce(self, node: Any, graph: Any) -> bool:
        """The original takes a sequence's length for channels, and ONNX Runtime cannot pool none, or float64."""
        shape, plain = graph.get_shape(node.input[0]) or [], graph.get_dtype(node.input[0]) == onnx.TensorProto.FLOAT
        return plain and len(shape) > 2 and shape[1] > 0 and super()._optimize_reduce(node, graph)


class _BackToBack(tf2onnx.optimizer.BackToBackOptimizer):  # type: ignore[misc]
    def _optimize_at_current_graph_level(self, graph: Any) -> Any:
        """The original drops the first of two casts even if it rounds. Those go by another name meanwhile."""
        rounding = [node for node in graph.get_nodes() if node.type == "Cast" and _rounds_for_a_cast(graph, node)]
        for node in rounding:
            node.type = "Rounding"
        try:
            return super()._optimize_at_current_graph_level(graph)
        finally:
            for node in rounding:
                node.type = "Cast"


def _rounds_for_a_cast(graph: Any, cast: Any) -> bool:
    to, source = cast.get_attr_int("to"), graph.get_dtype(cast.input[0])
    if not source or to not in _FLOATS or all(x.type != "Cast" for x in graph.find_output_consumers(cast.output[0])):
        return False
    before, after = map(onnx.helper.tensor_dtype_to_np_dtype, (source, to))
    return not np.can_cast(before, after)


class _Einsums(tf2onnx.optimizer.EinsumOptimizer):  # type: ignore[misc]
    def _optimize_einsum(self, node: Any, graph: Any) -> bool:
        """The original fails on an ellipsis, a diagonal or a scalar."""
        return bool(plain_terms(node.get_attr_str("equation"))) and super()._optimize_einsum(node, graph)


_FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)
_OPTIMIZERS = tf2onnx.optimizer._get_optimizers() | {
    "optimize_transpose": _Transposes,
    "global_pool_optimizer": _GlobalPools,
    "remove_back_to_back": _BackToBack,
    "einsum_optimizer": _Einsums,
}


def optimize(graph: Any) -> Any:
    """A failure leaves the graph unusable."""
    graph.update_proto = functools.partial(_update_protos_except_weights, graph)
    changed, iteration = True, 0
    while changed:
        changed = False
        for factory in _OPTIMIZERS.values():
            optimizer = factory()
            optimizer.opt_iteration = iteration
            optimizer._optimize(graph)
            if optimizer.graph_been_opt or not iteration:
                changed |= optimizer.graph_been_opt
                graph.update_proto()
                graph.delete_unused_nodes(graph.outputs)
        iteration += 1
    graph.delete_unused_nodes(graph.outputs)  # not every optimiser says that it changed something
    graph.topological_sort(graph.get_nodes())
    return graph


def optimize_with_copies(graph: Any) -> Any:
    """Slowly, since it copies the graph before each optimiser in order to skip one that fails."""
    return tf2onnx.optimizer.optimize_graph(graph, catch_errors=True, optimizers=_OPTIMIZERS)


def _update_protos_except_weights(graph: Any, storage: Any = None) -> None:
    for node in graph.get_nodes():
        if not node.is_const():
            node.update_proto(storage)
