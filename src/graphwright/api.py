"""`optimize`: from a model to a better one."""

import gc
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from graphwright.analysis.census import count_ops
from graphwright.errors import OutputError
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
from graphwright.item.selection import build_item
from graphwright.log import Log
from graphwright.options import Options
from graphwright.pipeline import run_pipeline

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
        }


def optimize(
    model: Any,
    out: PathLike | None = None,
    *,
    checkpoint: PathLike | None = None,
    force: bool = False,
    progress: Callable[[str], None] = lambda stage: None,
    **options: Any,
) -> Result:
    """Optimize a GraphDef, MetaGraphDef or SavedModel given as a path, bytes or a message.

    The name of `out` picks the format. Without it, the result is returned in `Result.model`.
    The other keywords are the fields of `Options`. Raises a GraphwrightError.
    """
    start, log, chosen = time.perf_counter(), Log(), Options(**options)
    path = None if out is None else Path(out)
    with _collector_paused(), open_source(model) as source:
        progress("read")
        loaded = read_model(source, chosen.tags, Path(checkpoint) if checkpoint else None)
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
        run_pipeline(item, chosen, log, progress)
        progress("write")
        if path is None:
            size, returned = _in_memory(loaded, model)
        else:
            size, returned = write_model(loaded, path), None
        after = Figures(count_ops(loaded.module), size)
    seconds = time.perf_counter() - start
    return Result(item.feeds, item.fetches, before, after, seconds, log, path, returned)


def _input_size(source: Source, weight_files: list[Path]) -> int:
    if source.folder is not None:
        return size_of(source.folder.rglob("*"))
    return (size_of([source.path]) if source.path else len(source.data)) + size_of(weight_files)


def _in_memory(model: Model, original: Any) -> tuple[int, Any]:
    if isinstance(model.weights, list) and model.weights:
        raise OutputError(
            "Some variables stay, and a message has no place for their values. Give `out` the "
            "name of a SavedModel folder or a .meta file."
        )
    encoded = b"".join(encode_model(model, model.kind))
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
