"""Restore a graph's variables and tables in a session of its own, and put their content into the graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from trtkit.errors import ConversionError, FileError, brief, listing
from trtkit.tf.functions import drop_unused_functions
from trtkit.tf.graph import producer
from trtkit.tf.nodes import by_name, origin
from trtkit.tf.prune import PLACEHOLDERS, VARIABLES, ancestors
from trtkit.tf.runtime import import_graph, session, tf
from trtkit.tf.tables import FILLERS, TABLES, embed_table, without_buckets
from trtkit.tf.variables import with_constants


class State:
    """What gives a graph's variables and tables their content: the `setup` nodes, run in order, and its own fillers."""

    def __init__(self, graph_def: Any, setup: Sequence[str]) -> None:
        nodes = by_name(graph_def)
        self._setup = [producer(name) for name in setup]
        set_up = ancestors(nodes, setup)
        fillers = {name: origin(nodes, node.input[0]).name for name, node in nodes.items() if node.op in FILLERS}
        filled = {table for name, table in fillers.items() if name in set_up}
        self._fillers = {
            table: name
            for name, table in fillers.items()
            if table not in filled
            and not any(nodes[before].op in (*PLACEHOLDERS, "RestoreV2") for before in ancestors(nodes, [name]))
        }
        holders = (name for name, node in nodes.items() if node.op in VARIABLES or node.op in TABLES)
        kept = set_up | ancestors(nodes, [*holders, *self._fillers.values()])
        self._graph_def = tf.compat.v1.GraphDef(
            versions=graph_def.versions, library=graph_def.library if kept else None
        )
        self._graph_def.node.extend(node for node in graph_def.node if node.name in kept)

    def embedded_in(self, graph_def: Any, needed: Collection[str]) -> Any:
        """`graph_def` with the content of the variables and tables among `needed`."""
        variables = [node for node in graph_def.node if node.op in VARIABLES and node.name in needed and self._setup]
        tables = [node for node in graph_def.node if node.op in TABLES and node.name in needed]
        if not variables and not tables:
            return graph_def
        if not self._setup and (empty := [table.name for table in tables if table.name not in self._fillers]):
            raise ConversionError(
                f"The graph holds no content for the lookup tables {listing(empty)}. Load the SavedModel or the "
                "checkpoint instead, or freeze it with the initializer (init_all_tables) among the output nodes."
            )
        values, contents = self._read(variables, tables)
        taken = set(by_name(graph_def))
        for table, (keys, entries, *marks) in zip(tables, contents, strict=True):
            content = without_buckets(table, (keys, entries), marks) if marks else (keys, entries)
            embed_table(graph_def, table, content, taken)
        return with_constants(graph_def, values) if values else graph_def

    def _read(self, variables: list[Any], tables: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        drop_unused_functions(self._graph_def)
        graph = import_graph(self._graph_def)
        with graph.as_default():
            reads = {node.name: _reader(graph, node) for node in variables}, [_reader(graph, node) for node in tables]
        fillers = [self._fillers[table.name] for table in tables if table.name in self._fillers]
        with session(graph, optimize=False) as running:
            try:
                for name in [*self._setup, *fillers]:
                    running.run(graph.get_operation_by_name(name))
            except (tf.errors.OpError, IndexError) as error:
                raise FileError(
                    f"TensorFlow cannot restore the model: {brief(getattr(error, 'message', error), 400)} "
                    "One of its files may be missing or truncated; export or download it again."
                ) from error
            try:
                return running.run(reads)
            except tf.errors.OpError as error:
                raise ConversionError(
                    f"No value was saved for a variable or table that the outputs need: {brief(error.message, 400)} "
                    "Save the model again, with all of them."
                ) from error


def _reader(graph: Any, node: Any) -> Any:
    handle = graph.get_operation_by_name(node.name).outputs[0]
    if node.op in TABLES:
        types = node.attr["key_dtype"].type, node.attr["value_dtype"].type
        content = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=types[0], Tvalues=types[1])
        return [*content, *handle.op.inputs]  # only a dense table has inputs
    if node.op == "VarHandleOp":
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=node.attr["dtype"].type)
    return handle
