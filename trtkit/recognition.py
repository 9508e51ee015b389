"""Tell what a file is by its content, with no framework imported, and say so when it is the wrong one."""

from __future__ import annotations

import contextlib
import glob
import re
import zipfile
from pathlib import Path

from trtkit.errors import FileError, listing

SAVED_MODEL = "a SavedModel: pass its folder to LoadSavedModel"
KERAS_MODEL = "a Keras model: load it with LoadKeras"
ONNX_MODEL = "an ONNX model: load it with LoadOnnx"
FROZEN_GRAPH = "a TensorFlow graph: load it with LoadFrozenGraph"
CHECKPOINT = "a TensorFlow checkpoint: load it with LoadCheckpoint"
KERAS_WEIGHTS = "a Keras weight file: load it with LoadCheckpoint(path, model=)"
TRT_GRAPH = "a saved TrtGraph: load it with LoadTrtGraph"
ENGINE = "a TensorRT engine: load it with LoadEngine"
RUN_RESULTS = "saved RunResults: load them with RunResults.load"
ARRAYS = "NumPy's arrays, which are data: name a model here, and pass those as data="

_LARGEST_PROTOBUF = 2**31
_PART = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_INDEX_ENDING = 0xDB4775248B80FB57.to_bytes(8, "little")  # that of TensorFlow's tables
_OPENING_BYTES = 1 << 14  # a text graph may begin with a licence
_MOST_FILES_LOOKED_AT = 200
_TEXT = rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*+"
_MODELS = (ONNX_MODEL, FROZEN_GRAPH, KERAS_MODEL, TRT_GRAPH, ENGINE)

# How each kind of file begins. The first that matches counts.
_OPENINGS = [
    (rb"\Z", "empty: export or download it again"),
    (rb"version https://git-lfs", "a Git LFS pointer: fetch the real file with `git lfs pull`"),
    (rb"\s*<(?i:!doctype|html)", "a web page: download the model again"),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text: save it as UTF-8"),
    (rb"\x1f\x8b", "a gzip archive: unpack it first"),
    (rb".{257}ustar(\x0000|  \x00)", "a tar archive: unpack it first"),
    (rb"PK\x03\x04.{26}trtkit\.json", TRT_GRAPH),
    (rb"PK\x03\x04.{26}(metadata|config)\.json|\x89HDF", KERAS_MODEL),
    (rb"PK\x03\x04", "a zip archive or a PyTorch checkpoint: unpack it, or export it to ONNX"),
    (rb"\x93NUMPY", ARRAYS),
    (rb"trtkit results ", RUN_RESULTS),
    (rb"[fv]trt", ENGINE),
    (rb".{4}TFL3", "a TensorFlow Lite model: convert the model that it came from"),
    (rb'.{4}\x00{4}\{"', "a safetensors file, which holds weights alone: export their model to ONNX"),
    (
        rb"\x08\x01\x10|version: 1\s+descriptor_core_version",
        "a UFF file, a format that TensorRT has dropped: load the frozen graph that it was made from with "
        "LoadFrozenGraph, or the SavedModel with LoadSavedModel",
    ),
    (_TEXT + rb"model_checkpoint_path:", CHECKPOINT),
    (rb"\x08\x01\x12|" + _TEXT + rb"saved_model_schema_version", SAVED_MODEL),
    (rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a]", ONNX_MODEL),
    (rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\n|" + _TEXT + rb"(node|library|versions)\s*:?\s*[{<\[]", FROZEN_GRAPH),
]


def in_short(kind: str) -> str:
    """One of the kinds above, without its advice."""
    return kind.partition(":")[0]


def wrong_file(path: Path, wanted: str, cause: str) -> FileError:
    """The error for a path that did not load as `wanted`, one of the kinds above."""
    problem = f"Cannot load {str(path)!r} as {in_short(wanted)}"
    if not path.exists():
        return FileError(f"{problem}: it does not exist. Check the path; it resolves to {path.absolute()}.")
    try:
        found = kind_of(path)
    except OSError as error:
        return FileError(f"{problem}: {error.strerror}. Check its permissions.")
    if found not in (None, wanted):
        return FileError(f"{problem}. It is {found}.")
    guess = "truncated or damaged" if found else "damaged or another kind of file"
    return FileError(f"{problem}: {cause.rstrip('.')}. It may be {guess}; export or download it again.")


def read_bytes(path: Path, wanted: str) -> bytes:
    try:
        if path.stat().st_size >= _LARGEST_PROTOBUF:
            raise wrong_file(path, wanted, "it is 2 GB or more, which no such file can be")
        return path.read_bytes()
    except OSError as error:
        raise wrong_file(path, wanted, str(error.strerror)) from error


def recognise(path: Path, wanted: str, kinds: tuple[str, ...]) -> str:
    """Which of `kinds` it is. If none, the error says what it is instead of `wanted`."""
    with contextlib.suppress(OSError):
        if (kind := kind_of(path)) in kinds:
            return kind
    raise wrong_file(
        path, wanted, f"it does not begin as {', '.join(map(in_short, kinds[:-1]))} or {in_short(kinds[-1])} does"
    )


def kind_of(path: Path) -> str | None:
    """One of the kinds above, words of the same form for what trtkit does not read, or `None`."""
    if path.is_dir():
        return _kind_of_folder(path)
    if _is_checkpoint(path):
        return CHECKPOINT
    if not path.is_file() and path.exists():  # reading a pipe would wait, and use it up
        return "a pipe or a device: save it as a file first"
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES)
    if opening.startswith(b"PK\x03\x04") and (kind := _kind_of_archive(path)):
        return kind
    if opening.startswith(b"\x89HDF") and _holds_only_weights(path):
        return KERAS_WEIGHTS
    found = next((kind for pattern, kind in _OPENINGS if re.match(pattern, opening, re.DOTALL)), None)
    return found or (CHECKPOINT if _PART.search(path.name) else None)


def checkpoint_files(path: Path) -> list[Path]:
    """Those of the checkpoint whose prefix this is, or one of whose files."""
    prefix = _PART.sub("", path.name)
    found = path.parent.glob(f"{glob.escape(prefix)}.*")
    return [file for file in found if _PART.fullmatch(file.name.removeprefix(prefix))]


def _is_checkpoint(path: Path) -> bool:
    """Its data files begin with any bytes, so it is known by its index."""
    if not path.exists():
        return not _PART.search(path.name) and bool(checkpoint_files(path))
    if _PART.search(path.name):
        with contextlib.suppress(OSError), path.with_suffix(".index").open("rb") as index:
            index.seek(-len(_INDEX_ENDING), 2)
            return index.read() == _INDEX_ENDING
    return False


def _kind_of_folder(folder: Path) -> str:
    if any(folder.glob("saved_model.pb*")):
        return SAVED_MODEL
    if (folder / "config.json").is_file() and (folder / "model.weights.h5").is_file():
        return KERAS_MODEL
    if nested := next(folder.glob("*/saved_model.pb*"), None):
        return f"a folder with no saved_model.pb: name a file in it, or the SavedModel {nested.parent}"
    if any(folder.glob("*.index")):
        return CHECKPOINT
    models = models_in(folder)
    return "a folder with no saved_model.pb: name the model's file" + f", such as {listing(models)}" * bool(models)


def models_in(folder: Path) -> list[str]:
    """The files in it that are a whole model."""
    models = []
    for file in sorted(folder.iterdir())[:_MOST_FILES_LOOKED_AT]:
        with contextlib.suppress(OSError):
            models += [str(file)] if file.is_file() and kind_of(file) in _MODELS else []
    return models


def _kind_of_archive(path: Path) -> str | None:
    """Its members may be in any order, once another program has packed them."""
    with contextlib.suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
        if "trtkit.json" in names:
            return TRT_GRAPH
        if {"config.json", "metadata.json"} <= names:
            return KERAS_MODEL
        if all(name.endswith(".npy") for name in names):
            return ARRAYS
    return None


def _holds_only_weights(path: Path) -> bool:
    try:
        import h5py  # type: ignore[import-untyped]  # it comes with Keras

        with h5py.File(path) as file:
            return "model_config" not in file.attrs
    except (ImportError, OSError):
        return path.name.endswith(".weights.h5")
