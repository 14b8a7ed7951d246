"""The parts of a partitioned variable: how they are named, and how they are put together."""

import math
import re
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from graphwright.errors import ModelError
from graphwright.formats import wire
from graphwright.ir import Array, Tensor

Sizes: TypeAlias = tuple[int, ...]
Extents: TypeAlias = tuple[tuple[int, int], ...]
"""A start and a length for each axis."""

WHOLE_AXIS = (0, -1)
_EXTENT = r"(?:-|\d{1,19},\d{1,19})"
_SPEC = rf"((?:\d{{1,19}} +)+)({_EXTENT}(?::{_EXTENT})*)"


class Part(NamedTuple):
    extents: Extents
    tensor: Tensor


def whole(shape: Sizes) -> Extents:
    return (WHOLE_AXIS,) * len(shape)


def sizes_of(extents: Extents, shape: Sizes) -> Sizes:
    return tuple(size if length < 0 else length for (_, length), size in zip(extents, shape))


def _fits(extents: Extents, shape: Sizes) -> bool:
    return len(extents) == len(shape) and all(
        (start, length) == WHOLE_AXIS or 0 <= start <= start + length <= size
        for (start, length), size in zip(extents, shape)
    )


def parse_spec(spec: str) -> tuple[Sizes, Extents]:
    """The full shape and the extents in a specification such as "200 2 0,100:-"."""
    if match := re.fullmatch(_SPEC, spec.strip()):
        shape = tuple(map(int, match[1].split()))
        pairs = (axis.split(",") if axis != "-" else WHOLE_AXIS for axis in match[2].split(":"))
        extents = tuple((int(start), int(length)) for start, length in pairs)
        if _fits(extents, shape):
            return shape, extents
    raise ModelError(f"The saver names an invalid slice, {spec!r}. Export the model again.")


def format_spec(shape: Sizes, extents: Extents) -> str:
    axes = ("-" if length < 0 else f"{start},{length}" for start, length in extents)
    return " ".join([*map(str, shape), ":".join(axes)])


def decode_sizes(proto: Any) -> Sizes:
    shape = tuple(dim.size for dim in proto.dim)
    too_large = len(shape) > 64 or math.prod(size or 1 for size in shape) >= 1 << 58
    if too_large or min(shape, default=0) < 0:
        raise DecodeError("a tensor has an impossible shape")
    return shape


def decode_extents(proto: Any, shape: Sizes) -> Extents:
    extents = tuple(
        (axis.start, axis.length) if axis.HasField("length") else WHOLE_AXIS
        for axis in proto.extent
    )
    if not _fits(extents, shape):
        raise DecodeError("a slice lies outside its tensor")
    return extents


def encode_extents(extents: Extents) -> list[dict[str, int]]:
    return [{} if length < 0 else {"start": start, "length": length} for start, length in extents]


def slice_key(name: str, extents: Extents) -> bytes:
    """The table key of one part. Its encoding sorts as the name and the numbers do."""
    escaped = b"\0\xff".join(
        run.replace(b"\xff", b"\xff\0") for run in wire.untext(name).split(b"\0")
    )
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = (_ordered_number(number) for extent in extents for number in extent)
    return b"".join([b"\0", escaped, b"\0\1", rank, *numbers])


def _ordered_number(number: int) -> bytes:
    if number < 0:
        return bytes(byte ^ 0xFF for byte in _ordered_number(~number))
    width = number.bit_length() // 7 + 1
    return (((1 << width) - 1) << 7 * width | number).to_bytes(width, "big")


def assemble(name: str, parts: list[Part], wanted: Extents, shape: Sizes) -> Array:
    """The wanted region of a tensor. It is a view if one part holds all of it."""
    sizes = sizes_of(wanted, shape)
    pieces: list[tuple[tuple[slice, ...], Array]] = []
    for extents, tensor in parts:
        source, target = [], []
        for (start, _), size, (origin, _), room in zip(extents, tensor.shape, wanted, sizes):
            low = max(start, origin)
            high = max(low, min(start + size, origin + room))
            source.append(slice(low - start, high - start))
            target.append(slice(low - origin, high - origin))
        if all(axis.start < axis.stop for axis in source):
            pieces.append((tuple(target), tensor.array[tuple(source)] if source else tensor.array))
    if sum(piece.size for _, piece in pieces) == math.prod(sizes):
        if len(pieces) == 1:
            return pieces[0][1]
        result, covered = np.empty(sizes, parts[0].tensor.dtype.numpy), np.zeros(sizes, bool)
        for region, piece in pieces:
            result[region], covered[region] = piece, True
        if covered.all():
            return result
    raise ModelError(
        f"The checkpoint's slices of {name!r} leave gaps or overlap. Save the checkpoint again."
    )
