"""Make a `TfGraph` of a graph from a file, whatever training left in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trtkit.errors import OptionError, listing, suggestion
from trtkit.tf.dropout import UNIFORM
from trtkit.tf.functions import drop_unused_functions, inline_calls
from trtkit.tf.graph import TfGraph, producer, tensor_name
from trtkit.tf.nodes import all_nodes, by_name, drop_controls, keep_only, rename_nodes
from trtkit.tf.prune import VARIABLES, ancestors, make_tf_graph
from trtkit.tf.state import State
from trtkit.tf.tables import FILLERS, TABLES, embed_files, watch_named_files
from trtkit.tf.training import Settler, is_flag, set_constants
from trtkit.tf.variables import drop_updates

_SEEN_ONLY_INLINED = VARIABLES | TABLES | UNIFORM | {"ReadFile"}


@dataclass(frozen=True)
class Choices:
    """How the user settles what the graph leaves open."""

    constants: Mapping[str, Any] = field(default_factory=dict)
    dropout: str | None = None


def for_inference(
    graph_def: Any,
    inputs: Mapping[str, str] | None,
    outputs: Mapping[str, str],
    choices: Choices,
    *,
    setup: Sequence[str] = (),
    wrapper: str | None = None,
    graph: Any = None,
) -> TfGraph:
    """Uses up `graph_def`, which must be repaired. `inputs`, `outputs` and `graph` are as for `make_tf_graph`.

    The nodes in `setup` restore its variables and tables. `wrapper` is a call to leave out of the nodes' names.
    """
    nodes = by_name(graph_def)
    fed, fetched = list((inputs or {}).values()), list(outputs.values())
    for what, tensors in (("inputs", fed), ("outputs", fetched)):
        for name in tensors:
            if producer(name) not in nodes:
                raise OptionError(f"{what} names {name!r}, which is not in the graph. {suggestion(name, nodes)}")
    if both := sorted(choices.constants.keys() & map(producer, fed)):
        raise OptionError(f"Both inputs and constants name {listing(both)}. Keep one.")
    set_constants(graph_def, choices.constants)

    roots = [*fed, *fetched, *setup, *(name for name, node in nodes.items() if node.op in FILLERS)]
    keep_only(graph_def, ancestors(nodes, roots))
    changed = bool(graph_def.library.function) and (
        bool(setup or choices.constants)
        or any(node.op in _SEEN_ONLY_INLINED or is_flag(node) for node in all_nodes(graph_def))
    )
    if changed:
        inline_calls(graph_def, roots)
    files = set(watch_named_files(graph_def).values())  # before those that fill tables are pruned
    state = State(graph_def, setup)
    drop_controls(graph_def, (node.name for node in graph_def.node if node.op in FILLERS))

    def needed() -> set[str]:
        """Prunes the graph too. What lies behind an input stays, since it tells the input's shape."""
        nodes = by_name(graph_def)
        found = ancestors(nodes, fetched, stop=set(map(tensor_name, fed)))
        keep_only(graph_def, found | ancestors(nodes, fed))
        return found

    needed()
    changed |= Settler(graph_def, fetched, fed).settle(choices.dropout, has_constants=bool(choices.constants))
    used = needed()
    if drop_updates(graph_def, used, fetched):
        used = needed()
    graph_def = state.embedded_in(graph_def, used)
    files.update(embed_files(graph_def))
    if wrapper:
        taken = by_name(graph_def)
        inner = {name: name.removeprefix(f"{wrapper}/") for name in used}
        rename_nodes(graph_def, {old: new for old, new in inner.items() if new not in taken})
    drop_unused_functions(graph_def)
    loaded = make_tf_graph(graph_def, inputs, outputs, None if changed or setup else graph)
    return replace(loaded, files_read=tuple(sorted(map(str, files))))
