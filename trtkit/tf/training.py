"""Settle what training left in a graph: flags, dropout, and checks that need labels."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from trtkit.errors import ConversionError, OptionError, listing, suggestion
from trtkit.tf.branches import Scalars, resolve_branches
from trtkit.tf.dropout import UNIFORM, find_dropouts
from trtkit.tf.graph import producer, tensor_name
from trtkit.tf.nodes import become, become_constant, by_name, data_inputs, drop_controls, reach, users_by_node
from trtkit.tf.prune import FEEDABLE, PLACEHOLDERS
from trtkit.tf.runtime import tf, without_weights

_TRAINING_FLAG = re.compile(
    r"((is_?|phase_)?train(ing)?(_?(phase|mode|flag))?|(keras_)?learning_phase)(_(placeholder|pl|ph))?(_\d+)?", re.I
)
_log = logging.getLogger("trtkit")


def set_constants(graph_def: Any, constants: Mapping[str, Any]) -> None:
    feedable = {node.name: node for node in graph_def.node if node.op in FEEDABLE} if constants else {}
    for name, value in constants.items():
        if name not in feedable:
            raise OptionError(f"constants names {name!r}, which is not a placeholder. {suggestion(name, feedable)}")
        node, given = feedable[name], np.asarray(value)
        dtype, shape = tf.as_dtype(node.attr["dtype"].type), _stated_shape(node)
        if dtype == tf.string or given.dtype.kind not in "biuf":
            fits = dtype == tf.string and given.dtype.kind in "SUO"
        else:
            fits = dtype.is_floating or np.array_equal(given.astype(dtype.as_numpy_dtype), given)
        if not fits or not (shape.rank == 0 == given.ndim or shape.is_compatible_with(given.shape)):
            raise OptionError(
                f"constants gives {name!r} the value {value!r:.80}. Give a {dtype.name} of shape {shape}."
            )
        become_constant(node, given, dtype)


def is_flag(node: Any) -> bool:
    return node.op in FEEDABLE and node.attr["dtype"].type == tf.bool and not _stated_shape(node).rank


def _stated_shape(node: Any) -> Any:
    return tf.TensorShape(node.attr["shape"].shape if "shape" in node.attr else None)


class Settler:
    """Edits a graph so that it computes `outputs` from the tensors in `fed` as inference does."""

    def __init__(self, graph_def: Any, outputs: Collection[str], fed: Collection[str]) -> None:
        self._graph_def, self._outputs = graph_def, outputs
        self._fed_tensors, self._fed = set(map(tensor_name, fed)), set(map(producer, fed))

    def settle(self, dropout: str | None, *, has_constants: bool) -> bool:
        """Gives whether the graph may have changed."""
        changed = self._drop_label_checks()
        flags = [node.name for node in self._graph_def.node if is_flag(node)]
        if flags or has_constants or any(node.op in UNIFORM for node in self._graph_def.node):
            optional = {name for flag in flags for name in self._settle_flag(flag)}
            self._resolve()
            nodes = by_name(self._graph_def)
            if dead := [tensor for tensor in self._outputs if producer(tensor) not in nodes]:
                raise ConversionError(f"{listing(dead)} lie in a branch that never runs. Name others with outputs=.")
            if dropout != "keep":
                self._remove_dropout(optional, always=dropout == "remove")
            changed = True
        if batch_norms := self._training_batch_norms():
            _log.warning("%s can use the statistics of each batch, as in training.", listing(sorted(batch_norms)))
        return changed

    def _resolve(self) -> None:
        resolve_branches(self._graph_def, self._outputs, self._fed)

    def _used(self, *, with_pivots: bool = False) -> tuple[dict[str, Any], set[str]]:
        """All nodes, and those whose values reach the outputs. A pivot puts the nodes that wait for it in a branch."""
        nodes = by_name(self._graph_def)

        def is_pivot(node: Any) -> bool:
            return node.op == "Identity" and nodes[producer(node.input[0])].op == "Switch" and len(node.input) == 1

        def sources(name: str) -> list[str]:
            tensors = data_inputs(nodes[name])
            if with_pivots:
                tensors += [tensor for tensor in nodes[name].input if is_pivot(nodes[producer(tensor)])]
            return [producer(tensor) for tensor in tensors if tensor_name(tensor) not in self._fed_tensors]

        starts = (producer(tensor) for tensor in self._outputs if tensor_name(tensor) not in self._fed_tensors)
        return nodes, reach(filter(nodes.__contains__, starts), sources)

    def _drop_label_checks(self) -> bool:
        """An assert or a summary that the outputs merely wait for must not make its labels an input."""
        placeholders = {node.name for node in self._graph_def.node if node.op in PLACEHOLDERS}
        if len(placeholders) < 2:
            return False
        _, used = self._used(with_pivots=True)
        users = users_by_node(self._graph_def)
        checks = reach(placeholders - used - self._fed, lambda name: (u for u in users[name] if u not in used))
        drop_controls(self._graph_def, checks)
        return bool(checks)

    def _training_batch_norms(self) -> set[str]:
        found = {
            node.name
            for node in self._graph_def.node
            if node.op.startswith("FusedBatchNorm") and ("is_training" not in node.attr or node.attr["is_training"].b)
        }
        return found and found & self._used()[1]

    def _try(self, flag: str, value: bool) -> tuple[set[str], bool]:
        """The training ops that run when the flag has this value, and whether it does more than pick branches."""
        trial = Settler(without_weights(self._graph_def), self._outputs, self._fed_tensors - {tensor_name(flag)})
        become_constant(by_name(trial._graph_def)[flag], value, tf.bool)
        trial._resolve()
        active = set()
        for found in find_dropouts(*trial._used()):
            active |= {found.node.name} if found.drops else set()
            become(found.node, "Identity", [found.source])
        return active | trial._training_batch_norms(), flag in trial._used()[1]

    def _settle_flag(self, flag: str) -> set[str]:
        """Gives the training ops that whoever feeds the flag can turn off."""
        nodes, used = self._used(with_pivots=True)
        if flag not in used and flag not in self._fed:
            return set()
        (off, used_off), (on, used_on) = self._try(flag, False), self._try(flag, True)
        if flag in self._fed:
            return on ^ off
        named = _TRAINING_FLAG.fullmatch(flag.rpartition("/")[2])
        if not (named or off < on or on < off):
            return set()
        value = on < off
        if (used_on if value else used_off) or (named and value):
            if Scalars(nodes, {})(flag) == value:
                return set()  # its default is right
            raise ConversionError(
                f"{flag!r} looks like a training flag, but does not just pick training against inference. Give its "
                f"value for inference, as in constants={{{flag!r}: {value}}}, or name it in inputs= to feed it."
            )
        is_default = Scalars(nodes, {})(flag) == value
        message = "%r picks training against inference, and is set to %s. Name it in inputs= to feed it instead."
        _log.log(logging.INFO if is_default else logging.WARNING, message, flag, value)
        become_constant(nodes[flag], value, tf.bool)
        return set()

    def _remove_dropout(self, optional: Collection[str], *, always: bool) -> None:
        nodes, used = self._used()
        dropouts = [d for d in find_dropouts(nodes, used) if d.node.name not in optional and not d.knobs & self._fed]
        if not always and (wired := [d.node.name for d in dropouts if d.drops and not d.knobs]):
            raise ConversionError(
                f"The graph always applies dropout, at {listing(wired)}, so its results are random. "
                'Pass dropout="remove" if training left it there, or dropout="keep" if the model means to sample.'
            )
        for found in dropouts:
            become(found.node, "Identity", [found.source], T=found.node.attr["T"].type)
        knobs = {knob for found in dropouts for knob in found.knobs}
        if shared := sorted(knobs & self._used()[1]):
            raise ConversionError(
                f"{shared[0]!r} sets the rate of dropout, but is also used otherwise. Give its value for inference "
                f"with constants={{{shared[0]!r}: ...}}, or name it in inputs= to feed it."
            )
        if knobs:
            _log.warning("The dropout set by %s is turned off. Name it in inputs= to feed it.", listing(sorted(knobs)))
            self._drop_label_checks()
