"""Add a version to a Triton model repository, which a server may be watching.

Triton takes every folder in a repository for a model, even a hidden one, and reloads a model when anything in its
folder changes. It ignores files. So all is first written as hidden files, and then only renamed.
"""

from __future__ import annotations

import contextlib
import filecmp
import functools
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from trtkit.errors import FileError
from trtkit.files import partial_name, write_text
from trtkit.serving.config import CONFIG

Writer = Callable[[Path], object]
_EXPORTED_CONFIG = "exported.pbtxt"  # in each version: the config as it was made for it


def text_writer(text: str) -> Writer:
    return functools.partial(write_text, text=text)


def add_version(
    model: Path, files: Mapping[str, Writer], config: str, *, version: int | None, keep_config: bool
) -> Path:
    """The version's folder. If the version, by default the latest, has just this content already, it stays."""
    try:
        with contextlib.ExitStack() as cleanup:
            versions = _versions(model)
            latest = max(versions, default=0)
            in_charge = version is None or version >= latest
            sets_config = _sets_config(model, versions, config, keep=keep_config, in_charge=in_charge)
            staged = {}
            for name, write in {**files, _EXPORTED_CONFIG: text_writer(config)}.items():
                staged[name] = model.parent / partial_name()
                cleanup.callback(staged[name].unlink, missing_ok=True)
                write(staged[name])
            if not _holds(folder := model / str(version or latest), staged):
                if version in versions:
                    raise FileError(
                        f"{str(folder)!r} exists, with another model. Leave version out to add the next, or remove it."
                    )
                _publish(folder := model / str(version or latest + 1), staged, cleanup)
            if sets_config and not _is_exported(model / CONFIG, folder):
                write_text(model / CONFIG, config)
            return folder
    except OSError as error:
        raise FileError(
            f"Cannot write the model {str(model)!r}: {error.strerror}. "
            "Name a writable repository with free space, and let one export at a time write to a model."
        ) from error


def _versions(model: Path) -> dict[int, Path]:
    folders = model.iterdir() if model.exists() else ()
    return {int(folder.name): folder for folder in folders if re.fullmatch("0|[1-9][0-9]*", folder.name)}


def _sets_config(model: Path, versions: Mapping[int, Path], config: str, *, keep: bool, in_charge: bool) -> bool:
    """All versions share one config. It follows the latest, unless someone has edited it."""
    path = model / CONFIG
    if not path.exists():
        return True
    if keep or path.read_bytes() == config.encode():
        return False
    if any(_is_exported(path, folder) for folder in versions.values()):
        if in_charge:
            return True
        problem = "suits a later version, and not this one. Leave version out"
    else:
        exported = versions[max(versions)] / _EXPORTED_CONFIG if versions else None
        if exported is not None and exported.is_file() and exported.read_bytes() == config.encode():
            return False
        problem = "was edited, and this export needs another. Move it away and redo the edits afterwards"
    raise FileError(
        f"{str(path)!r} {problem}, choose another name, or pass keep_config=True once it agrees with:\n{config}"
    )


def _is_exported(config: Path, folder: Path) -> bool:
    exported = folder / _EXPORTED_CONFIG
    return config.is_file() and exported.is_file() and config.read_bytes() == exported.read_bytes()


def _holds(folder: Path, staged: Mapping[str, Path]) -> bool:
    return all(
        (folder / name).is_file() and filecmp.cmp(folder / name, path, shallow=False) for name, path in staged.items()
    )


def _publish(folder: Path, staged: Mapping[str, Path], cleanup: contextlib.ExitStack) -> None:
    """One rename shows the whole version, or for a new model the whole model."""
    is_new = not folder.parent.exists()
    target = folder.parent if is_new else folder
    partial = target.with_name(partial_name())
    cleanup.callback(shutil.rmtree, partial, ignore_errors=True)
    inner = partial / folder.name if is_new else partial
    for name, path in staged.items():
        (inner / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, inner / name)
    if is_new:
        shutil.copyfile(inner / _EXPORTED_CONFIG, partial / CONFIG)
    partial.rename(target)
