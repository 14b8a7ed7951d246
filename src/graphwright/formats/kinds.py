"""Telling the three binary messages apart by their outer fields."""

from contextlib import suppress
from typing import Any, Literal, TypeAlias, get_args

from google.protobuf.message import DecodeError

from graphwright.formats import wire
from graphwright.formats.wire import Buffer

Kind: TypeAlias = Literal["GraphDef", "MetaGraphDef", "SavedModel"]
KINDS: tuple[Kind, ...] = get_args(Kind)
SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")

_FIRST, _SECOND = wire.tag_of(1), wire.tag_of(2)
_SCHEMA_VERSION = 1 << 3


def kind_of(data: Buffer) -> Kind | None:
    """Each kind holds the one before it in field 2, so the depth of the nodes tells.

    Raises DecodeError if the outermost level is cut short.
    """
    outer = fields = dict(wire.fields(data))
    with suppress(DecodeError):
        for kind in KINDS:
            if _is_node(fields.get(_FIRST, b"")):
                return kind
            fields = dict(wire.fields(fields.get(_SECOND, b"")))
    return _kind_without_nodes(outer)


def _is_node(data: Buffer) -> bool:
    """Field 2 is a node's op. In a MetaInfoDef it is a list, which starts with a tag."""
    op = dict(wire.fields(data)).get(_SECOND, b"")
    return len(op) > 0 and op[0] != _FIRST


def _kind_without_nodes(outer: dict[int, Any]) -> Kind | None:
    if outer.keys() == {_SCHEMA_VERSION, _SECOND}:
        return "SavedModel"
    # Only the versions, and perhaps a library: what TensorFlow writes for an empty graph.
    return "GraphDef" if outer.keys() - {_SECOND} == {wire.tag_of(4)} else None
