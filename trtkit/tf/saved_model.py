"""Freeze one signature of a SavedModel."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from trtkit.errors import ConversionError, OptionError, brief, listing, suggestion
from trtkit.files import SAVED_MODEL, wrong_file
from trtkit.tensors import public_name
from trtkit.tf.freeze import freeze
from trtkit.tf.graph import TfGraph, producer
from trtkit.tf.prune import make_tf_graph
from trtkit.tf.runtime import on_cpu, session, tf

_DEFAULT_SIGNATURE = "serving_default"
_LOAD_ERRORS = (OSError, ValueError, KeyError, IndexError, RuntimeError, tf.errors.OpError)


def from_saved_model(folder: Path, signature: str | None) -> TfGraph:
    from tensorflow.python.saved_model.loader_impl import parse_saved_model

    try:
        meta_graphs = parse_saved_model(str(folder)).meta_graphs
        meta_graph = next((m for m in meta_graphs if "serve" in m.meta_info_def.tags), None) or meta_graphs[0]
    except _LOAD_ERRORS as error:
        raise wrong_file(folder, SAVED_MODEL, brief(error, 300)) from error
    key = _choose_signature(meta_graph, signature)
    read = _read_tf2 if meta_graph.HasField("object_graph_def") else _read_tf1
    return read(folder, meta_graph, key)


def _choose_signature(meta_graph: Any, wanted: str | None) -> str:
    keys = sorted(key for key in meta_graph.signature_def if not key.startswith("__"))
    if not keys:
        raise ConversionError("The SavedModel has no signature. Save it with signatures=, or model.export().")
    if wanted is None:
        if len(keys) > 1 and _DEFAULT_SIGNATURE not in keys:
            raise OptionError(f"The SavedModel has the signatures {listing(keys)}. Choose one with signature=.")
        return _DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in keys else keys[0]
    if wanted not in keys:
        raise OptionError(f"The SavedModel has no signature {wanted!r}. {suggestion(wanted, keys)}")
    return wanted


def _read_tf2(folder: Path, meta_graph: Any, key: str) -> TfGraph:
    try:
        with on_cpu():
            options = tf.saved_model.LoadOptions(experimental_io_device="/job:localhost")
            loaded = tf.saved_model.load(str(folder), list(meta_graph.meta_info_def.tags), options)
    except _LOAD_ERRORS as error:
        raise wrong_file(folder, SAVED_MODEL, brief(error, 300)) from error
    concrete = loaded.signatures[key]
    # The function's arguments are in the order of these keywords, which need not be sorted.
    return freeze(concrete, list(concrete._arg_keywords))


def _read_tf1(folder: Path, meta_graph: Any, key: str) -> TfGraph:
    signature = meta_graph.signature_def[key]
    inputs, outputs = (
        {public_name(name): info.name for name, info in sorted(side.items())}
        for side in (signature.inputs, signature.outputs)
    )
    if not all([*inputs.values(), *outputs.values()]):
        raise ConversionError(f"Signature {key!r} has sparse or ragged tensors. Export it with dense ones.")
    graph_def = meta_graph.graph_def
    if meta_graph.HasField("saver_def"):
        try:
            with tf.Graph().as_default(), session() as restored:
                saver = tf.compat.v1.train.import_meta_graph(meta_graph, clear_devices=True)
                saver.restore(restored, str(folder / "variables" / "variables"))
                ends = [producer(tensor) for tensor in [*inputs.values(), *outputs.values()]]
                graph_def = _freeze_session(restored, ends)
        except _LOAD_ERRORS as error:
            raise wrong_file(folder, SAVED_MODEL, brief(error, 300)) from error
    return make_tf_graph(graph_def, inputs, outputs)


def _freeze_session(restored: Any, ends: list[str]) -> Any:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_from_session_graph

    return convert_variables_to_constants_from_session_graph(restored, restored.graph.as_graph_def(), ends)
