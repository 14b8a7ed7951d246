"""Protobuf's wire format, for the messages that hold weights.

The protobuf library copies a tensor at every level of nesting and at every access. Slicing a
memory map copies nothing, and writing a list of pieces needs no second copy of the model.
"""

import mmap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError

from graphwright.errors import ModelError

Buffer: TypeAlias = bytes | memoryview

_SMALL = [bytes([number]) for number in range(128)]
_FIXED_WIDTH = {1: 8, 5: 4}
_COPY_LIMIT = 4096


@contextmanager
def decoding(subject: str) -> Iterator[None]:
    """Turn a failure to parse into an error for the user."""
    try:
        yield
    except DecodeError as error:
        raise ModelError(
            f"{subject} is truncated or corrupt ({error}). Copy or export the model again."
        ) from error


def map_file(path: Path) -> memoryview:
    with path.open("rb") as file:
        if not file.seek(0, 2):
            return memoryview(b"")
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def read_varint(data: Buffer, position: int) -> tuple[int, int]:
    """The number at a position, and the position after it."""
    number = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            break
        byte = data[position]
        position += 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, position
    raise DecodeError("a number is cut short")


def fields(data: Buffer) -> Iterator[tuple[int, Any]]:
    """Each field as (tag, payload). A tag is `number << 3 | wire type`.

    A varint's payload is its number. Other payloads are bytes, or views when they are large.
    """
    position, end = 0, len(data)
    if end <= _COPY_LIMIT:
        data = bytes(data)
    elif isinstance(data, bytes):
        data = memoryview(data)
    while position < end:
        tag = data[position]
        position += 1
        if tag > 127:
            tag, position = read_varint(data, position - 1)
        kind = tag & 7
        if tag < 8 or position >= end:
            raise DecodeError("a field is cut short or has no number")
        if kind == 2 or kind == 0:
            size = data[position]
            position += 1
            if size > 127:
                size, position = read_varint(data, position - 1)
            if kind == 0:
                yield tag, size
                continue
        elif kind in _FIXED_WIDTH:
            size = _FIXED_WIDTH[kind]
        else:
            raise DecodeError("a field has an unknown wire type")
        if position + size > end:
            raise DecodeError("a field is cut short")
        payload = data[position : position + size]
        position += size
        yield tag, bytes(payload) if size <= _COPY_LIMIT < end else payload


def tag_of(number: int) -> int:
    """The tag of a length-delimited field: a string or a message."""
    return number << 3 | 2


def varint(number: int) -> bytes:
    if 0 <= number < 128:
        return _SMALL[number]
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field(tag: int, payload: Any) -> bytes:
    """The inverse of `fields`, for one field."""
    if tag & 7 == 0:
        return varint(tag) + varint(payload)
    return varint(tag) + (varint(len(payload)) if tag & 7 == 2 else b"") + payload


def nest(tag: int, pieces: Iterable[Buffer]) -> list[Buffer]:
    """A length-delimited field around pieces, which are joined only if that is cheap."""
    pieces = list(pieces)
    size = sum(map(len, pieces))
    pieces.insert(0, varint(tag) + varint(size))
    return [b"".join(pieces)] if size <= _COPY_LIMIT else pieces


def text(payload: Buffer) -> str:
    """Any bytes as a string that `untext` turns back into the same bytes."""
    return str(payload, "utf-8", "surrogateescape")


def untext(string: str) -> bytes:
    return string.encode("utf-8", "surrogateescape")
