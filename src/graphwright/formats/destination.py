"""Where the result may go, and putting it there whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from graphwright.errors import OutputError
from graphwright.formats.checkpoint import names
from graphwright.formats.kinds import SAVED_MODEL_FILES
from graphwright.formats.staging import Stage


def check_destination(out: Path, inputs: Iterable[Path], force: bool) -> None:
    """Refuse, before any work is done, an output that could lose data or cannot be written."""
    with writing(out):
        place = _place_of(out)
        targets = [place, *_checkpoint_files(place)]
        for source in inputs:
            if any(_holds(target, source) or _holds(source, target) for target in targets):
                raise OutputError(
                    f"The output {out} overlaps the input {source}. Write to another place."
                )
        for target in filter(os.path.lexists, targets):
            _check_replaceable(target, force)
        parent = next(filter(os.path.lexists, place.parents))
        if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
            raise OutputError(
                f"Cannot write {out}: {parent} is not a writable folder. Write to another place."
            )


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A hidden path to write to, which becomes `out` if the block succeeds.

    Files written beside it, as a MetaGraphDef's checkpoint is, are moved along with it.
    """
    with writing(out):
        place = _place_of(out)
        place.parent.mkdir(parents=True, exist_ok=True)
        with Stage.beside(place) as stage:
            yield stage.draft
            stage.commit(stale=_checkpoint_files(place))


@contextmanager
def writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"Cannot write {out}: {error.strerror or error}. "
            "Check the free space and the permissions, or write to another place."
        ) from error


def _place_of(path: Path) -> Path:
    """An absolute path with no link but its last step: a link is replaced, not written through."""
    if path.name in ("", ".."):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def _checkpoint_files(out: Path) -> list[Path]:
    return names.files_of(out.with_suffix("")) if out.suffix == ".meta" else []


def _holds(outer: Path, inner: Path) -> bool:
    """Whether `inner` is `outer` or lies in it. Identity also sees through case and mounts."""
    if not os.path.exists(outer):
        return False
    ends = {_place_of(inner), Path(os.path.realpath(inner))}
    steps = {step for end in ends for step in (end, *end.parents)}
    return any(outer.samefile(step) for step in steps if os.path.exists(step))


def _check_replaceable(target: Path, force: bool) -> None:
    if target.is_dir():
        if any(target.iterdir()) and not any((target / n).is_file() for n in SAVED_MODEL_FILES):
            raise OutputError(
                f"{target} exists and is not a SavedModel, so even --force will not replace it. "
                "Write to a new folder."
            )
    elif target.exists() and not target.is_file():
        raise OutputError(f"{target} is a pipe or a device. Write to a file or a folder.")
    if not force:
        raise OutputError(f"{target} already exists. Pass --force to replace it.")
