"""What the package offers: optimize a model, compare two, look into one."""

import gc
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphwright.analysis.census import count_ops
from graphwright.errors import OutputError, UsageError
from graphwright.formats.checkpoint import Checkpoint
from graphwright.formats.destination import check_destination
from graphwright.formats.locate import Source, open_source
from graphwright.formats.model import (
    Model,
    encode_model,
    kind_for,
    read_model,
    size_of,
    write_model,
)
from graphwright.item.edits import apply_edits, new_names
from graphwright.item.selection import build_item
from graphwright.log import Log
from graphwright.options import Options
from graphwright.pipeline import run_pipeline
from graphwright.runtime.verdict import Check, CheckError

if TYPE_CHECKING:  # imported when first used, to keep start-up short
    from graphwright.runtime.checker import Checker
    from graphwright.runtime.feeds import GivenFeeds

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Figures:
    ops: Counter[str]
    """Nodes by op, in the main graph and in the functions that it can reach."""
    bytes: int


@dataclass
class Result:
    """What `optimize` did."""

    inputs: list[str]
    outputs: list[str]
    before: Figures
    after: Figures
    seconds: float
    log: Log
    path: Path | None
    """Where the model was written, if `out` was given."""
    model: Any = field(repr=False)
    """Without `out`: the result, as a message of the same class if one was given, else bytes."""
    check: Check | None = None

    @property
    def notes(self) -> list[str]:
        return self.log.notes

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "before": {"ops": dict(self.before.ops), "bytes": self.before.bytes},
            "after": {"ops": dict(self.after.ops), "bytes": self.after.bytes},
            "seconds": self.seconds,
            "passes": [asdict(run) for run in self.log.passes],
            "rewrites": dict(self.log.rewrites),
            "declined": [
                {"by": by, "node": node, "reason": reason}
                for (by, node), reason in self.log.declined.items()
            ],
            "notes": self.notes,
            "check": self.check and self.check.to_json(),
        }


def optimize(
    model: Any,
    out: PathLike | None = None,
    *,
    checkpoint: PathLike | None = None,
    force: bool = False,
    check: bool = False,
    feeds: "GivenFeeds | None" = None,
    tolerance: float | None = None,
    progress: Callable[[str], None] = lambda stage: None,
    **options: Any,
) -> Result:
    """Optimize a GraphDef, MetaGraphDef or SavedModel given as a path, bytes or a message.

    The name of `out` picks the format. Without it, the result is returned in `Result.model`.
    With `check`, TensorFlow runs both models first, and a CheckError keeps a wrong one from
    being written. The other keywords are the fields of `Options`. Raises a GraphwrightError.
    """
    start, log, chosen = time.perf_counter(), Log(), Options(**options)
    path, prefix = _path(out), _path(checkpoint)
    if not check and (feeds is not None or tolerance is not None):
        raise UsageError("--feeds and --tolerance are for a check. Add --check.")
    with _collector_paused(), open_source(model) as source:
        progress("read")
        loaded = read_model(source, chosen.tags, prefix)
        weight_files = loaded.weights.files if isinstance(loaded.weights, Checkpoint) else []
        if path is not None:
            inputs = [source.origin, source.folder, source.path, *weight_files]
            check_destination(path, filter(None, inputs), force)
        before = Figures(count_ops(loaded.module), _input_size(source, weight_files))
        kind = loaded.kind if path is None else kind_for(path)
        item = build_item(
            loaded, source.origin.name if source.origin else "graph", kind, chosen, log
        )
        for tags in loaded.other_tags:
            log.note(f'The graph tagged "{",".join(tags)}" is left out. Choose it with --tags.')
        new_names(item, chosen)  # a bad name is reported before any work is done
        checker, checks = None, []
        if check:
            progress("run the original")
            checker = _checker(source, prefix, chosen, feeds, tolerance)

        def vet(candidate: Path | bytes) -> None:
            if checker is not None:
                progress("check")
                checks.append(checker.compare(candidate, None if path else loaded))
                if checks[0].problems:
                    progress("find the cause")
                    checker.find_cause(checks[0])
                    raise CheckError(checks[0])

        run_pipeline(item, chosen, log, progress)
        apply_edits(item, chosen)
        progress("write")
        if path is None:
            size, returned = _in_memory(loaded, model, vet)
        else:
            size, returned = write_model(loaded, path, vet), None
        after = Figures(count_ops(loaded.module), size)
    seconds = time.perf_counter() - start
    return Result(item.feeds, item.fetches, before, after, seconds, log, path, returned, *checks)


def check(
    before: Any,
    after: Any,
    *,
    checkpoint: PathLike | None = None,
    feeds: "GivenFeeds | None" = None,
    tolerance: float | None = None,
    progress: Callable[[str], None] = lambda stage: None,
    **options: Any,
) -> Check:
    """Run two models in TensorFlow and compare them. See `Check.status` for the answer.

    `checkpoint` and `options` say how `after` was made from `before`, as for `optimize`.
    """
    from graphwright.runtime.pairing import shared_interface

    log, chosen, prefix = Log(), Options(**options), _path(checkpoint)
    with open_source(before) as first, open_source(after) as second:
        progress("read")
        candidate = read_model(second, chosen.tags if first.kind == second.kind else None)
        chosen = shared_interface(read_model(first, chosen.tags, prefix), candidate, chosen, log)
        progress("run the original")
        checker = _checker(first, prefix, chosen, feeds, tolerance)
        progress("check")
        found = checker.compare_read(second, candidate)
        if found.problems:
            progress("find the cause")
            checker.find_cause(found)
    found.warnings += log.notes
    return found


def _checker(*arguments: Any) -> "Checker":
    from graphwright.runtime.checker import Checker

    return Checker(*arguments)


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def _input_size(source: Source, weight_files: list[Path]) -> int:
    if source.folder is not None:
        return size_of(source.folder.rglob("*"))
    return (size_of([source.path]) if source.path else len(source.data)) + size_of(weight_files)


def _in_memory(model: Model, original: Any, vet: Callable[[bytes], None]) -> tuple[int, Any]:
    if isinstance(model.weights, list) and model.weights:
        raise OutputError(
            "Some variables stay, and a message has no place for their values. Give `out` the "
            "name of a SavedModel folder or a .meta file."
        )
    encoded = b"".join(encode_model(model, model.kind))
    vet(encoded)
    is_message = hasattr(original, "DESCRIPTOR")
    return len(encoded), type(original).FromString(encoded) if is_message else encoded


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A graph is one web of cycles: searching it for garbage doubles the time and finds none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
