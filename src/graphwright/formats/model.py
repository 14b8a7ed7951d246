"""A whole model, to and from its files."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from graphwright.errors import ModelError, NotFoundError, OutputError, UsageError
from graphwright.formats import messages, wire
from graphwright.formats.assets import copy_assets, safe_asset_name
from graphwright.formats.checkpoint import (
    Checkpoint,
    copy_checkpoint,
    find_checkpoint,
    open_checkpoint,
    write_checkpoint,
)
from graphwright.formats.destination import staged, writing
from graphwright.formats.graphdef import decode_graph, encode_graph
from graphwright.formats.kinds import Kind
from graphwright.formats.locate import Source
from graphwright.formats.metagraph import MetaGraph
from graphwright.formats.text_form import to_text
from graphwright.formats.wire import Buffer
from graphwright.ir import Module, Tensor

Entry: TypeAlias = tuple[str, str, Tensor]
"""A checkpoint key, a slice specification and the value."""

PROTOBUF_LIMIT = 2**31 - 1
_META_GRAPH, _GRAPH = wire.tag_of(2), wire.tag_of(2)
_SCHEMA_VERSION_1 = wire.field(1 << 3, 1)


@dataclass
class Model:
    kind: Kind
    module: Module
    meta: MetaGraph
    weights: Checkpoint | list[Entry] | None = None
    """A checkpoint is written whole, as it was read."""
    folder: Path | None = None
    """The SavedModel's folder, where its assets are."""
    other_tags: list[list[str]] = field(default_factory=list)
    """The tag sets of the SavedModel's other MetaGraphs."""
    envelope: bytes = _SCHEMA_VERSION_1
    """The SavedModel's fields other than its MetaGraphs."""
    reordered: bool = False
    """Whether to write the nodes in running order, rather than as they came."""


def kind_for(out: Path) -> Kind:
    suffixes: dict[str, Kind] = {".pb": "GraphDef", ".pbtxt": "GraphDef", ".meta": "MetaGraphDef"}
    return suffixes.get(out.suffix.lower(), "SavedModel")


def read_model(
    source: Source, tags: Collection[str] | None = None, checkpoint: Path | None = None
) -> Model:
    envelope, graph, meta = _SCHEMA_VERSION_1, source.data, MetaGraph()
    choices: list[tuple[MetaGraph, Buffer]] = []
    with wire.decoding(f"The {source.kind}"):
        if source.kind == "MetaGraphDef":
            meta, graph = _split_meta_graph(source.data)
        elif source.kind == "SavedModel":
            parts = list(wire.fields(source.data))
            envelope = b"".join(wire.field(*part) for part in parts if part[0] != _META_GRAPH)
            choices = [_split_meta_graph(data) for tag, data in parts if tag == _META_GRAPH]
            meta, graph = _choose(choices, tags)
        for name in meta.assets.values() if source.folder else ():
            if not safe_asset_name(name):
                raise ModelError(
                    f"The asset {name!r} lies outside the model's folder. Do not trust this "
                    "model; export it again with its assets inside."
                )
        module = decode_graph(graph, meta.custom_ops)
    weights = open_checkpoint(checkpoint) if checkpoint else _default_checkpoint(source)
    others = [other.tags for other, _ in choices if other is not meta]
    return Model(source.kind, module, meta, weights, source.folder, others, envelope)


def encode_model(model: Model, kind: Kind) -> list[Buffer]:
    """The model's one protobuf file, in pieces."""
    pieces = encode_graph(model.module, model.reordered)
    if kind != "GraphDef":
        meta = model.meta.proto.SerializeToString(deterministic=True)
        pieces = [*wire.nest(_GRAPH, pieces), meta]
    if kind == "SavedModel":
        pieces = [model.envelope, *wire.nest(_META_GRAPH, pieces)]
    if (size := sum(map(len, pieces))) > PROTOBUF_LIMIT:
        raise OutputError(
            f"The graph would take {size / 2**30:.1f} GB, and no protobuf file over 2 GB can be "
            "read back. Write a SavedModel or a .meta, where large weights stay variables."
        )
    return pieces


def write_model(model: Model, out: Path, vet: Callable[[Path], None] = lambda draft: None) -> int:
    """Write OUT whole or not at all: not if `vet` raises. Returns its size in bytes."""
    pieces = _encode_for(model, out)
    with staged(out) as path:
        _write_files(model, kind_for(out), pieces, path)
        vet(path)
        return size_of(path.parent.rglob("*"))


def write_scratch_model(model: Model, out: Path) -> None:
    """Write a model that is soon deleted, without waiting for the disk."""
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        _write_files(model, kind_for(out), _encode_for(model, out), out)


def input_size(source: Source, model: Model) -> int:
    """The bytes of a model that has just been read, with its weights and assets."""
    if source.folder is not None:
        return size_of(source.folder.rglob("*"))
    weights = size_of(model.weights.files) if isinstance(model.weights, Checkpoint) else 0
    return (size_of([source.path]) if source.path else len(source.data)) + weights


def size_of(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


def _split_meta_graph(encoded: Buffer) -> tuple[MetaGraph, Buffer]:
    parts = list(wire.fields(encoded))
    rest = b"".join(wire.field(*part) for part in parts if part[0] != _GRAPH)
    graphs = [payload for tag, payload in parts if tag == _GRAPH]
    graph = graphs[0] if len(graphs) == 1 else b"".join(graphs)
    return MetaGraph(messages.parse("MetaGraphDef", rest)), graph


def _choose(
    choices: list[tuple[MetaGraph, Buffer]], tags: Collection[str] | None
) -> tuple[MetaGraph, Buffer]:
    if tags is None and len(choices) == 1:
        return choices[0]
    for choice in choices:
        if set(choice[0].tags) == set(["serve"] if tags is None else tags):
            return choice
    known = ", ".join(f'"{",".join(meta.tags)}"' for meta, _ in choices)
    if tags is None:
        raise UsageError(f"The SavedModel has several graphs. Choose one with --tags: {known}.")
    raise NotFoundError(f'No graph has the tags "{",".join(tags)}". Give --tags one of: {known}.')


def _default_checkpoint(source: Source) -> Checkpoint | None:
    if source.kind != "SavedModel":
        return find_checkpoint(source.path) if source.path else None
    if source.folder and any((source.folder / "variables").glob("variables.*")):
        return open_checkpoint(source.folder / "variables" / "variables")
    return None


def _encode_for(model: Model, out: Path) -> list[Buffer]:
    kind = kind_for(out)
    pieces = encode_model(model, kind)
    return [to_text(kind, b"".join(pieces)).encode()] if out.suffix.lower() == ".pbtxt" else pieces


def _write_files(model: Model, kind: Kind, pieces: list[Buffer], path: Path) -> None:
    if kind == "SavedModel":
        (path / "variables").mkdir(parents=True)
        _write_pieces(path / "saved_model.pb", pieces)
        _write_weights(model, path / "variables" / "variables")
        if model.folder is not None:
            copy_assets(model.folder, path)
    else:
        _write_pieces(path, pieces)
        if kind == "MetaGraphDef":
            _write_weights(model, path.with_suffix(""))


def _write_pieces(path: Path, pieces: Iterable[Buffer]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)


def _write_weights(model: Model, prefix: Path) -> None:
    if isinstance(model.weights, Checkpoint):
        copy_checkpoint(model.weights, prefix)
    elif model.weights:
        write_checkpoint(prefix, model.weights)
