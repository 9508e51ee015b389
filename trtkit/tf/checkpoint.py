"""Find a checkpoint's files, and freeze one of TF1, which holds its own graph."""

from __future__ import annotations

import contextlib
import glob
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from trtkit.errors import FileError, OptionError, listing
from trtkit.recognition import CHECKPOINT, read_bytes, wrong_file
from trtkit.tf.frozen import from_graph_def
from trtkit.tf.graph import TfGraph
from trtkit.tf.inference import Choices
from trtkit.tf.meta_graph import restore_from
from trtkit.tf.runtime import tf
from trtkit.watch import watch_path, watch_state

_PART = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_STATE = "checkpoint"


def find_prefix(path: Path) -> Path:
    """From a prefix, one of its files, or its folder. It watches them, so that a newer checkpoint is noticed."""
    prefix = _prefix_of(path)
    watch_state(lambda: (_prefix_of(path), _parts(prefix)))
    for part in _parts(prefix):
        watch_path(part)
    return prefix


def _parts(prefix: Path) -> list[Path]:
    found = prefix.parent.glob(f"{glob.escape(prefix.name)}*")
    return sorted(file for file in found if _PART.sub("", file.name) == prefix.name and file.is_file())


def _prefix_of(path: Path) -> Path:
    prefix = path.parent / _PART.sub("", path.name)
    if any(_PART.search(part.name) for part in _parts(prefix)):
        return prefix
    folder = path.parent if path.name == _STATE and path.is_file() else path
    found = sorted({_PART.sub("", file.name) for file in folder.glob("*") if _PART.search(file.name)})
    if not found:
        raise wrong_file(path, CHECKPOINT, "it has no .index or .meta file")
    with contextlib.suppress(OSError, ValueError, text_format.ParseError):
        from tensorflow.python.training.checkpoint_state_pb2 import CheckpointState

        state = text_format.Parse((folder / _STATE).read_text("utf-8"), CheckpointState())
        # Only the name counts: the folder may have moved, from either kind of system, since it was written.
        if (latest := PureWindowsPath(state.model_checkpoint_path).name) in found:
            return folder / latest
    if len(found) > 1:
        raise FileError(f"{str(folder)!r} holds the checkpoints {listing(found)}, and marks none as latest. Name one.")
    return folder / found[0]


def from_meta_graph(
    prefix: Path, inputs: Sequence[str] | None, outputs: Sequence[str] | None, choices: Choices
) -> TfGraph:
    path = prefix.with_name(f"{prefix.name}.meta")
    if not path.exists():
        raise OptionError(
            f"The checkpoint {str(prefix)!r} holds values but no graph, since there is no {path.name!r}. "
            "If TF2 wrote it, pass the model that they belong to as model=; if TF1 did, put that file back."
        )
    try:
        meta_graph = tf.compat.v1.MetaGraphDef.FromString(read_bytes(path, CHECKPOINT))
    except DecodeError as error:
        raise wrong_file(path, CHECKPOINT, "it is not a whole MetaGraphDef") from error
    if not (setup := restore_from(meta_graph, prefix)):
        raise wrong_file(path, CHECKPOINT, "it has no saver")
    return from_graph_def(meta_graph.graph_def, inputs, outputs, choices, setup)
