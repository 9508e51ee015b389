"""Restore a `MetaGraphDef`, the graph of a SavedModel or a TF1 checkpoint."""

from __future__ import annotations

import fnmatch
import os
from pathlib import Path
from typing import Any

from trtkit.errors import FileError
from trtkit.tf.graph import producer
from trtkit.tf.nodes import become_constant
from trtkit.tf.runtime import tf


def restore_from(meta_graph: Any, prefix: Path) -> list[str]:
    """Point the graph's saver, if it has one, at a checkpoint. Gives the nodes that then restore it."""
    if not meta_graph.saver_def.restore_op_name:
        return []
    if Path(index := f"{prefix.absolute()}.index").exists() and not fnmatch.fnmatch(index, index):
        raise FileError(f"TensorFlow takes the brackets in {str(prefix)!r} for a pattern. Rename it without them.")
    set_paths(meta_graph.graph_def, {meta_graph.saver_def.filename_tensor_name: prefix})
    return [meta_graph.saver_def.restore_op_name]


def set_paths(graph_def: Any, paths: dict[str, Path]) -> None:
    left = {producer(tensor): path for tensor, path in paths.items()}
    for node in graph_def.node:
        if path := left.pop(node.name, None):
            become_constant(node, os.fsencode(path.absolute()), tf.string)
    if left:
        raise FileError(f"The graph lacks the node that names {str(left.popitem()[1])!r}. Export the model again.")
