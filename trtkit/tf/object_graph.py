"""Match a model's variables to the values in a TF2 checkpoint, by the attributes that lead to them."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtkit.errors import FileError, OptionError, brief, listing, suggestion
from trtkit.recognition import CHECKPOINT, wrong_file
from trtkit.tf.runtime import tf

_OBJECTS = "_CHECKPOINTABLE_OBJECT_GRAPH"
_TABLES = (tf.lookup.experimental.MutableHashTable, tf.lookup.experimental.DenseHashTable)


def read_values(prefix: Path, model: Any, variables: Sequence[Any], root: str | None) -> dict[int, Any]:
    """By the `id` of its handle, the value of each variable and the keys and values of each mutable table."""
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph
    from tensorflow.python.training.py_checkpoint_reader import NewCheckpointReader

    tables = [found for found in tf.train.TrackableView(model).descendants() if isinstance(found, _TABLES)]
    wanted = {id(_handle(holder)): holder for holder in (*variables, *tables)}
    try:
        reader = NewCheckpointReader(str(prefix.absolute()))
        if not reader.has_tensor(_OBJECTS):
            raise OptionError(f"TF1 wrote {str(prefix)!r}, so its graph is in its .meta file. Leave model= out.")
        keys = _choose(TrackableObjectGraph.FromString(reader.get_tensor(_OBJECTS)).nodes, model, wanted, root)
        if missing := [holder.name for handle, holder in wanted.items() if handle not in keys]:
            raise FileError(f"{str(prefix)!r} has no value for {listing(missing)}. Pass the model that saved it.")
        return {handle: _read(reader, keys[handle], holder) for handle, holder in wanted.items()}
    except (tf.errors.OpError, RuntimeError, IndexError) as error:
        raise wrong_file(prefix.with_name(f"{prefix.name}.index"), CHECKPOINT, brief(error, 300)) from error


def _read(reader: Any, key: str, holder: Any) -> Any:
    if isinstance(holder, _TABLES):
        return reader.get_tensor(f"{key}-keys"), reader.get_tensor(f"{key}-values")
    value = tf.constant(reader.get_tensor(key))
    if value.dtype != holder.dtype or not holder.shape.is_compatible_with(value.shape):
        raise FileError(
            f"The checkpoint holds a {value.dtype.name}{value.shape} for {holder.name!r}, which is a "
            f"{holder.dtype.name}{holder.shape}. Pass the model that saved it."
        )
    return value.numpy()


def _choose(nodes: Any, model: Any, wanted: dict[int, Any], root: str | None) -> dict[int, str]:
    """The model may be any object in the checkpoint, as in `tf.train.Checkpoint(net=model, optimizer=...)`."""
    places, pending = {"": 0}, deque([("", 0)])
    seen = {0}
    while pending:
        path, index = pending.popleft()
        for child in nodes[index].children:
            places[name := f"{path}/{child.local_name}".lstrip("/")] = child.node_id
            if child.node_id not in seen:
                seen.add(child.node_id)
                pending.append((name, child.node_id))
    if root is not None:
        if root not in places:
            raise OptionError(f"root names {root!r}, which is not in the checkpoint. {suggestion(root, places)}")
        places = {root: places[root]}
    found: dict[frozenset[tuple[int, str]], str] = {}
    for name, index in places.items():
        keys = {handle: key for handle, key in _match(nodes, index, model).items() if handle in wanted}
        found.setdefault(frozenset(keys.items()), name)
    complete = [name for keys, name in found.items() if len(keys) == len(wanted)]
    if len(complete) > 1:
        raise OptionError(f"The checkpoint holds several such models: {listing(complete)}. Choose one with root=.")
    best = max(found, key=len)
    return dict(best)


def _match(nodes: Any, start: int, model: Any) -> dict[int, str]:
    keys: dict[int, str] = {}
    pending, seen = deque([(start, model)]), {id(model): model}
    while pending:
        index, holder = pending.popleft()
        if (handle := _handle(holder)) is not None and nodes[index].attributes:
            keys[id(handle)] = nodes[index].attributes[0].checkpoint_key
        children = tf.train.TrackableView.children(holder) if nodes[index].children else {}
        for saved in nodes[index].children:
            if (child := children.get(saved.local_name)) is not None and id(child) not in seen:
                seen[id(child)] = child
                pending.append((saved.node_id, child))
    return keys


def _handle(holder: Any) -> Any:
    return holder.resource_handle if isinstance(holder, _TABLES) else getattr(holder, "handle", None)
