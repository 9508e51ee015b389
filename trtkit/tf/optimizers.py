"""Run tf2onnx's optimisers, corrected, and without the bookkeeping that takes most of their time."""

from __future__ import annotations

import functools
from typing import Any

from trtkit.tf.corrections import tf2onnx


class _Transposes(tf2onnx.optimizer.TransposeOptimizer):  # type: ignore[misc]
    def _add_handler(self, transpose: Any, node: Any) -> bool:
        """The original also takes any constant added to a convolution for its bias, and fails on a scalar."""
        return self._handle_node_having_branches(transpose, node)

    def _handle_nhwc_tranpose(self, transpose: Any) -> bool:
        """The original pushes one into a loop's body that reads it, and can leave both graphs broken."""
        users = self._g.find_output_consumers(transpose.output[0])
        return all(user.graph is transpose.graph for user in users) and super()._handle_nhwc_tranpose(transpose)


_OPTIMIZERS = tf2onnx.optimizer._get_optimizers() | {"optimize_transpose": _Transposes}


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
