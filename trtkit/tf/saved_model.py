"""Freeze one signature of a SavedModel.

It is read as a serving system reads it, from its graph alone. The Python objects that `tf.saved_model.load` rebuilds
are not needed, and TensorFlow can no longer rebuild some that it once saved.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

from trtkit.errors import ConversionError, OptionError, brief, listing, suggestion
from trtkit.garbage import collecting_only_new_objects
from trtkit.recognition import SAVED_MODEL, wrong_file
from trtkit.tensors import public_name
from trtkit.tf.graph import TfGraph, producer
from trtkit.tf.inference import Choices, for_inference
from trtkit.tf.meta_graph import restore_from, set_paths
from trtkit.tf.nodes import by_name, rename_nodes, renamed, unused_name
from trtkit.tf.repair import repair
from trtkit.tf.runtime import tf

_DEFAULT_SIGNATURE = "serving_default"
_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


@collecting_only_new_objects()
def from_saved_model(folder: Path, signature: str | None, tags: Collection[str] | None, choices: Choices) -> TfGraph:
    from tensorflow.python.saved_model.loader_impl import parse_saved_model

    try:
        meta_graphs = parse_saved_model(str(folder.absolute())).meta_graphs
    except (OSError, ValueError, tf.errors.OpError) as error:
        raise wrong_file(folder, SAVED_MODEL, brief(error, 300)) from error
    if not meta_graphs:
        raise wrong_file(folder, SAVED_MODEL, "it holds no graph")
    meta_graph = _choose_graph(meta_graphs, tags)
    inputs, outputs = _ends(meta_graph, _choose_signature(meta_graph, signature))
    constants = {producer(inputs.pop(name, name)): value for name, value in choices.constants.items()}

    graph_def = meta_graph.graph_def
    repair(graph_def)
    set_paths(graph_def, {asset.tensor_info.name: folder / "assets" / asset.filename for asset in _assets(meta_graph)})
    setup = restore_from(meta_graph, folder / "variables" / "variables") + _initializers(meta_graph)
    wrapper = None
    if meta_graph.HasField("object_graph_def"):  # TF2 calls each signature from one node
        wrapper = unused_name("signature", by_name(graph_def))
        names = {producer(next(iter(outputs.values()))): wrapper}
        rename_nodes(graph_def, names)
        outputs = {name: renamed(tensor, names) for name, tensor in outputs.items()}
    choices = dataclasses.replace(choices, constants=constants)
    return for_inference(graph_def, inputs, outputs, choices, setup=setup, wrapper=wrapper)


def _choose_graph(meta_graphs: Any, tags: Collection[str] | None) -> Any:
    offered = [sorted(set(meta_graph.meta_info_def.tags)) for meta_graph in meta_graphs]
    if tags is None:
        serving = [found for found in offered if "serve" in found] or offered
        tags = serving[0] if len(serving) == 1 else ["serve"]
    if sorted(tags) not in offered:
        raise OptionError(
            f"The SavedModel has no graph tagged {sorted(tags)}. Choose from {listing(offered)} with tags=."
        )
    return meta_graphs[offered.index(sorted(tags))]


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


def _ends(meta_graph: Any, key: str) -> tuple[dict[str, str], dict[str, str]]:
    signature = meta_graph.signature_def[key]
    inputs, outputs = (
        {public_name(name): info.name for name, info in sorted(side.items())}
        for side in (signature.inputs, signature.outputs)
    )
    if not outputs or not all([*inputs.values(), *outputs.values()]):
        raise ConversionError(
            f"Signature {key!r} has sparse or ragged tensors, or no result. Export it with dense ones."
        )
    return inputs, outputs


def _assets(meta_graph: Any) -> list[Any]:
    from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

    packed = meta_graph.collection_def["saved_model_assets"].any_list.value  # where TF1 lists them
    return [*meta_graph.asset_file_def, *(AssetFileDef.FromString(asset.value) for asset in packed)]


def _initializers(meta_graph: Any) -> list[str]:
    named = [info.name for info in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()]
    return [*named, *(name for key in _INIT_COLLECTIONS for name in meta_graph.collection_def[key].node_list.value)][:1]
