"""Reading V1 checkpoints, whose tables hold the tensors themselves."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from graphwright.formats import messages, wire
from graphwright.formats.checkpoint import slices
from graphwright.formats.checkpoint.contents import Checkpoint, Saved
from graphwright.formats.checkpoint.integrity import reading
from graphwright.formats.checkpoint.slices import Part, Sizes
from graphwright.formats.checkpoint.table import Table
from graphwright.formats.tensors import typed_values
from graphwright.formats.wire import Buffer
from graphwright.ir import Array, DType, Tensor, dtypes

_SAVED_SLICE, _SLICE_DATA = wire.tag_of(2), wire.tag_of(3)
_PACKED_AS_IN_MEMORY = {dtypes.float32: wire.tag_of(5), dtypes.float64: wire.tag_of(6)}


def read_legacy(prefix: Path, files: list[Path]) -> Checkpoint:
    saved: dict[str, Saved] = {}
    for path in files:
        with reading(path):
            _add_file(path, saved)
    return Checkpoint(prefix, files, dict(sorted(saved.items())))


def _add_file(path: Path, saved: dict[str, Saved]) -> None:
    table = Table(wire.map_file(path))
    for listed in messages.parse("SavedTensorSlices", table.find(b"")).meta.tensor:
        dtype, shape = dtypes.from_code(listed.type), slices.decode_sizes(listed.shape)
        entry = saved.setdefault(listed.name, Saved(dtype, shape, []))
        if (entry.dtype, entry.shape) != (dtype, shape) or not listed.slice:
            raise DecodeError(f"the slices of {listed.name!r} do not fit together")
        for proto in listed.slice:
            extents = slices.decode_extents(proto, shape)
            sizes = slices.sizes_of(extents, shape)
            load = partial(_load, path, table, slices.slice_key(listed.name, extents), dtype, sizes)
            entry.parts.append(Part(extents, Tensor(dtype, sizes, load)))


def _load(path: Path, table: Table, key: bytes, dtype: DType, shape: Sizes) -> Array:
    with reading(path):
        encoded: Buffer = table.find(key)
        for tag in (_SAVED_SLICE, _SLICE_DATA):
            encoded = dict(wire.fields(encoded)).get(tag, b"")
        count = math.prod(shape)
        packed = [
            data for tag, data in wire.fields(encoded) if tag == _PACKED_AS_IN_MEMORY.get(dtype)
        ]
        if len(packed) == 1 and len(packed[0]) == count * dtype.numpy.itemsize:
            return np.frombuffer(packed[0], dtype.numpy).reshape(shape)
        values = typed_values(messages.parse("TensorProto", encoded), dtype)
        if len(values) != count:
            raise DecodeError("the size of a tensor does not match its shape")
        return values.reshape(shape)
