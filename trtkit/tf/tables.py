"""Put the content of lookup tables and of asset files into the graph."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from trtkit.errors import ConversionError, FileError
from trtkit.tensors import Array
from trtkit.tf.graph import producer
from trtkit.tf.nodes import all_nodes, become, become_constant, by_name, origin, unused_name
from trtkit.tf.runtime import tf
from trtkit.watch import watch_path

TABLES = {"HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2"}
FILLERS = {"LookupTableImportV2", "InitializeTableV2", "InitializeTableFromTextFileV2", "InitializeTableFromDataset"}
_FILE_OPERANDS = {"ReadFile": 0, "InitializeTableFromTextFileV2": 1}
Content = tuple[Array, Array]


def embed_table(graph_def: Any, table: Any, content: Content, taken: Collection[str]) -> None:
    """Add the initializer that gives `table` its keys and values."""
    order = np.argsort(content[0])  # a table's own order differs from run to run
    keys, values = content[0][order], content[1][order]
    table.attr["shared_name"].s = table.name.encode().lstrip(b"_")  # a session has its own names
    table.attr.pop("container", None)
    types = table.attr["key_dtype"].type, table.attr["value_dtype"].type
    names = [unused_name(f"{table.name}/{part}", taken) for part in ("keys", "values", "initializer")]
    for name, array, dtype in zip(names, (keys, values), types, strict=False):
        become_constant(graph_def.node.add(name=name), array, dtype)
    initializer = graph_def.node.add(name=names[2])
    become(initializer, "LookupTableImportV2", [table.name, *names[:2]], Tin=types[0], Tout=types[1])


def find_initializers(graph_def: Any, needed: Collection[str]) -> list[str]:
    """Those that `embed_table` added for the tables among `needed`."""
    imports = (node for node in graph_def.node if node.op == "LookupTableImportV2" and node.name not in needed)
    return [node.name for node in imports if producer(node.input[0]) in needed]


def embed_live_table(graph_def: Any, node: Any, handle: Any, content: Content | None = None) -> None:
    """Turn the placeholder for an eager table into a table with the same content, or with `content`."""
    key_type, value_type = _live_types(graph_def, node, handle)
    keys, values = content or _export(handle, key_type, value_type)
    if keys.ndim > 1:
        keys, values = _filled_buckets(handle, keys, values, key_type, value_type)
    _become_table(node, key_type.as_datatype_enum, value_type.as_datatype_enum, values)
    embed_table(graph_def, node, (keys, values), by_name(graph_def))


def without_buckets(table: Any, buckets: Content, marks: Collection[Any]) -> Content:
    """Make a dense table a plain one, and give its content. The keys in `marks` stand for unused buckets."""
    keys, values = _scalar_keys(buckets[0]), buckets[1]
    filled = np.all([keys != np.ravel(np.asarray(mark, keys.dtype)) for mark in marks], axis=0)
    values = values[filled] if table.attr["value_shape"].shape.dim else values[filled, 0]
    _become_table(table, table.attr["key_dtype"].type, table.attr["value_dtype"].type, values)
    return keys[filled], values


def _scalar_keys(keys: Array) -> Array:
    if keys.shape[1] != 1:
        raise ConversionError("A DenseHashTable has vectors for keys. Join or hash each into one value.")
    return keys[:, 0]


def _become_table(node: Any, key_type: int, value_type: int, values: Array) -> None:
    op = "MutableHashTableV2" if values.ndim == 1 else "MutableHashTableOfTensorsV2"
    become(node, op, [], key_dtype=key_type, value_dtype=value_type)
    if values.ndim > 1:
        node.attr["value_shape"].shape.CopyFrom(tf.TensorShape(values.shape[1:]).as_proto())


def _export(handle: Any, key_type: Any, value_type: Any) -> Content:
    keys, values = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key_type, Tvalues=value_type)
    return keys.numpy(), values.numpy()


def _live_types(graph_def: Any, node: Any, handle: Any) -> tuple[Any, Any]:
    """A handle does not state its types, and an export with wrong ones ends the process. A lookup checks them."""
    finds = (node for node in all_nodes(graph_def) if node.op == "LookupTableFindV2")
    for pair in sorted({(find.attr["Tin"].type, find.attr["Tout"].type) for find in finds}):
        key_type, value_type = map(tf.as_dtype, pair)
        try:
            _find(handle, tf.zeros([0], key_type), tf.zeros([], value_type))
        except tf.errors.InvalidArgumentError as error:
            if "Expected shape" not in error.message and "must end with" not in error.message:
                continue  # shapes are checked only after types
        except tf.errors.OpError:
            break
        return key_type, value_type
    raise ConversionError(
        f"The model uses a resource, {node.name!r}, that is neither a variable nor a filled lookup table. "
        "Give its tables their vocabulary, and move iterators and queues out of the model."
    )


def _find(handle: Any, keys: Any, default: Any) -> None:
    tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=keys, default_value=default)


def _filled_buckets(handle: Any, keys: Array, values: Array, key_type: Any, value_type: Any) -> Content:
    """A dense table exports every bucket. It refuses to look up the two keys that mark unused ones."""
    keys, rows = np.unique(_scalar_keys(keys), return_index=True)

    def allowed(places: Array, default: Any) -> list[int]:
        try:
            _find(handle, tf.constant(keys[places], key_type), default)
        except tf.errors.InvalidArgumentError as error:
            if "Expected shape" in error.message:
                raise
            halves = np.array_split(places, 2) if len(places) > 1 else []
            return [place for half in halves for place in allowed(half, default)]
        return list(places)

    try:
        kept = allowed(np.arange(len(keys)), tf.zeros(values.shape[1:], value_type))
    except tf.errors.InvalidArgumentError:  # its values are scalars, although it exports them as a column
        kept, values = allowed(np.arange(len(keys)), tf.zeros([], value_type)), values[:, 0]
    return keys[kept], values[rows[kept]]


def watch_named_files(graph_def: Any) -> dict[str, Path]:
    """By the node that reads it, each file whose name is a constant."""
    readers = [node for node in graph_def.node if node.op in _FILE_OPERANDS]
    nodes, files = by_name(graph_def) if readers else {}, {}
    for node in readers:
        if (name := origin(nodes, node.input[_FILE_OPERANDS[node.op]])).op == "Const":
            files[node.name] = Path(os.fsdecode(tf.make_ndarray(name.attr["value"].tensor).item()))
            watch_path(files[node.name])
    return files


def embed_files(graph_def: Any) -> list[Path]:
    """Read now each file whose name is a constant, and give those."""
    files = watch_named_files(graph_def)
    nodes = by_name(graph_def) if files else {}
    for name, path in files.items():
        if (node := nodes[name]).op != "ReadFile":
            continue
        try:
            content = path.read_bytes()
        except OSError as error:
            raise FileError(f"The model reads {str(path)!r}: {error.strerror}. Put that file back.") from error
        if nodes[producer(node.input[0])].op not in ("Const", "Switch"):
            node.input.append(f"^{producer(node.input[0])}")  # to stay in its branch or loop
        become_constant(node, content, tf.string)
    return list(files.values())
