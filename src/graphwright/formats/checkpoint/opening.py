"""Opening a checkpoint by any of the paths that people use for one."""

import os
from pathlib import Path

from graphwright.errors import ModelError, first_few
from graphwright.formats.checkpoint import names
from graphwright.formats.checkpoint.bundle import read_bundle
from graphwright.formats.checkpoint.contents import Checkpoint
from graphwright.formats.checkpoint.legacy import read_legacy


def open_checkpoint(path: Path) -> Checkpoint:
    """Open a prefix, one of its files, or the folder that holds it."""
    prefix = resolve_prefix(path)
    if names.files_of(prefix):
        return _read(prefix)
    if os.path.isfile(path):
        return read_legacy(path, [path])
    raise ModelError(
        f"There is no checkpoint at {path}. Name its prefix, its .index file or its folder."
    )


def find_checkpoint(model_file: Path) -> Checkpoint | None:
    """The checkpoint that belongs beside a MetaGraphDef or a GraphDef, if there is one."""
    file = model_file.with_suffix("") if model_file.suffix == ".gz" else model_file
    stem = file.with_suffix("")
    candidates: list[Path | None] = [stem]
    if file.suffix != ".meta":
        candidates += [names.with_ending(stem, ".ckpt"), names.latest_prefix(file.parent)]
    return next((_read(prefix) for prefix in candidates if prefix and names.files_of(prefix)), None)


def resolve_prefix(path: Path) -> Path:
    """The prefix that a path stands for. Nothing need exist under it."""
    if os.path.isfile(names.index_file(path)):
        return path
    if os.path.isdir(path):
        return _prefix_in(path)
    if path.name == names.STATE_FILE and not names.files_of(path):
        return _prefix_in(path.parent)
    return path.with_suffix("") if path.suffix == ".meta" else names.prefix_of(path)


def _prefix_in(folder: Path) -> Path:
    if latest := names.latest_prefix(folder):
        return latest
    prefixes = names.prefixes_in(folder) or names.prefixes_in(folder / "variables")
    if len(prefixes) == 1:
        return prefixes[0]
    if prefixes:
        listed = first_few([repr(prefix.name) for prefix in prefixes])
        raise ModelError(f"{folder} holds several checkpoints: {listed}. Name one of them.")
    raise ModelError(f"{folder} holds no checkpoint. Name the folder that has the .index file.")


def _read(prefix: Path) -> Checkpoint:
    files = [] if os.path.exists(names.index_file(prefix)) else names.legacy_files(prefix)
    return read_legacy(prefix, files) if files else read_bundle(prefix)
