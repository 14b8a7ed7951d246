"""Entries of an attribute map, to and from plain values.

Most entries in a model are repeats of a few, such as `T: float`, so both directions are cached.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from graphwright.formats import messages, wire
from graphwright.formats.tensors import decode_shape, decode_tensor, encode_shape, encode_tensor
from graphwright.formats.wire import Buffer
from graphwright.ir import AttrVariable, DType, FuncRef, Opaque, ShapeAttr, Tensor, dtypes
from graphwright.ir.attributes import Attrs

_KEY, _VALUE, _TENSOR = wire.tag_of(1), wire.tag_of(2), wire.tag_of(8)
_FIELD_OF_TYPE = {
    bool: "b",
    int: "i",
    float: "f",
    str: "s",
    DType: "type",
    ShapeAttr: "shape",
    Tensor: "tensor",
    FuncRef: "func",
    AttrVariable: "placeholder",
}
_CACHED = (DType, int, bool, str, ShapeAttr, tuple)


def decode_attrs(entries: Iterable[Buffer]) -> dict[str, Any]:
    return dict(_decode_cached(e) if isinstance(e, bytes) else _decode_entry(e) for e in entries)


def encode_attrs(tag: int, attrs: Attrs) -> list[Buffer]:
    """The entries as fields with this tag. Names that start with "#" are ours, and stay out."""
    pieces: list[Buffer] = []
    for key, value in sorted(attrs.items()) if len(attrs) > 1 else attrs.items():
        if key.startswith("#"):
            continue
        if isinstance(value, Tensor):
            pieces += _entry(tag, key, wire.nest(_TENSOR, encode_tensor(value)))
        elif (kind := type(value[0] if type(value) is tuple and value else value)) in _CACHED:
            pieces += _encode_cached(tag, key, value, kind.__name__)
        else:
            pieces += _entry(tag, key, [_encode_value(value)])
    return pieces


def decode_value(encoded: Buffer) -> Any:
    """The value of an AttrValue, or an Opaque if writing that value would lose something."""
    parts = list(wire.fields(encoded))
    if len(parts) == 1 and parts[0][0] == _TENSOR:
        return decode_tensor(parts[0][1]) or Opaque(bytes(encoded))
    proto = messages.parse("AttrValue", encoded)
    value = _from_proto(proto)
    if value is None or _encode_value(value) != proto.SerializeToString(deterministic=True):
        return Opaque(bytes(encoded))
    return value


def _decode_entry(entry: Buffer) -> tuple[str, Any]:
    parts = dict(wire.fields(entry))
    key, encoded = wire.text(parts.get(_KEY, b"")), parts.get(_VALUE, b"")
    value = decode_value(encoded)
    if key == "_class" and type(value) is tuple and not all(type(item) is str for item in value):
        return key, Opaque(bytes(encoded))
    return key, value


_decode_cached = lru_cache(maxsize=4096)(_decode_entry)


@lru_cache(maxsize=4096)
def _encode_cached(tag: int, key: str, value: Any, kind: str) -> list[Buffer]:
    """`kind` keeps apart what Python takes for equal, as 1 and True."""
    return _entry(tag, key, [_encode_value(value)])


def _entry(tag: int, key: str, value: list[Buffer]) -> list[Buffer]:
    return wire.nest(tag, [wire.field(_KEY, wire.untext(key)), *wire.nest(_VALUE, value)])


def _from_proto(proto: Any) -> Any:
    kind = proto.WhichOneof("value")
    if kind != "list":
        return kind and _from_item(kind, getattr(proto, kind))
    items = [
        _from_item(field.name, item) for field, values in proto.list.ListFields() for item in values
    ]
    return None if None in items else tuple(items)


def _from_item(kind: str, item: Any) -> Any:
    match kind:
        case "s":
            return wire.text(item)
        case "type":
            return dtypes.from_code(item)
        case "shape":
            return ShapeAttr(decode_shape(item))
        case "tensor":
            return decode_tensor(item.SerializeToString())
        case "placeholder":
            return AttrVariable(item)
        case "func":
            bindings = {key: decode_value(v.SerializeToString()) for key, v in item.attr.items()}
            return FuncRef(item.name, tuple(sorted(bindings.items())))
    return item


def _encode_value(value: Any) -> bytes:
    if isinstance(value, Opaque):
        return value.encoded
    if isinstance(value, tuple):
        lists: dict[str, list[Any]] = {}
        for item in value:
            lists.setdefault(_FIELD_OF_TYPE[type(item)], []).append(_to_item(item))
        proto = messages.new("AttrValue", list=lists)
    else:
        proto = messages.new("AttrValue", **{_FIELD_OF_TYPE[type(value)]: _to_item(value)})
    return proto.SerializeToString(deterministic=True)


def _to_item(value: Any) -> Any:
    match value:
        case str():
            return wire.untext(value)
        case DType():
            return value.code
        case ShapeAttr():
            return encode_shape(value.sizes)
        case Tensor():
            return messages.parse("TensorProto", b"".join(encode_tensor(value)))
        case AttrVariable():
            return value.name
        case FuncRef():
            attrs = {
                key: messages.parse("AttrValue", _encode_value(v)) for key, v in value.bindings
            }
            return messages.new("NameAttrList", name=value.name, attr=attrs)
    return value
