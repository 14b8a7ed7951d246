"""Gradients of the ops that reshape, slice and join."""

from graphwright.ir import Node, Value
from graphwright.ops.builder import Builder
from graphwright.ops.gradients.elementwise import unbroadcast


def reshape(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [b.Reshape(dy, b.Shape(node.inputs[0]))]


def transpose(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [b.like(node, dy, b.InvertPermutation(node.inputs[1]))]


def reverse(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [b.like(node, dy, node.inputs[1])]


def broadcast_to(b: Builder, node: Node, dy: Value) -> list[Value]:
    x, target = node.inputs
    shape = b.Shape(x, out_type=target.dtype)
    return [unbroadcast(b, dy, b.BroadcastGradientArgs(shape, target)[0], shape)]


def fill(b: Builder, node: Node, dy: Value) -> list[Value | None]:
    return [None, b.Sum(dy, b.Range(0, b.Rank(dy), 1))]


def gather_nd(b: Builder, node: Node, dy: Value) -> list[Value]:
    x, indices = node.inputs
    return [b.ScatterNd(indices, dy, b.Shape(x, out_type=indices.dtype))]


def pack(b: Builder, node: Node, dy: Value) -> list[Value]:
    return b.Unpack(dy, num=len(node.inputs), axis=node["axis"])


def unpack(b: Builder, node: Node, *dys: Value) -> list[Value]:
    return [b.Pack(dys, axis=node["axis"])]


def concat(b: Builder, node: Node, dy: Value) -> list[Value | None]:
    return [None, *_parts(b, dy, node.inputs[1:], node.inputs[0])]


def concat_v2(b: Builder, node: Node, dy: Value) -> list[Value]:
    return _parts(b, dy, node.inputs[:-1], node.inputs[-1])


def _parts(b: Builder, whole: Value, like: list[Value], axis: Value) -> list[Value]:
    shapes = [b.Shape(part) for part in like]
    offsets = b.ConcatOffset(b.Cast(axis, DstT=shapes[0].dtype), shapes)
    return [b.Slice(whole, offset, shape) for offset, shape in zip(offsets, shapes)]


def split(b: Builder, node: Node, *dys: Value) -> list[Value | None]:
    return [None, _joined(b, dys, node.inputs[0])]


def split_v(b: Builder, node: Node, *dys: Value) -> list[Value]:
    return [_joined(b, dys, node.inputs[2])]


def _joined(b: Builder, parts: tuple[Value, ...], axis: Value) -> Value:
    return b.ConcatV2(parts, axis) if len(parts) > 1 else parts[0]


def slice_(b: Builder, node: Node, dy: Value) -> list[Value]:
    """Like TensorFlow, this takes a size of -1 at its word."""
    x, begin, size = node.inputs
    rest = b.Sub(b.Sub(b.Shape(x, out_type=begin.dtype), begin), size)
    return [b.Pad(dy, b.Pack([begin, rest], axis=1))]


def strided_slice(b: Builder, node: Node, dy: Value) -> list[Value]:
    x, *bounds = node.inputs
    shape = b.Shape(x, out_type=bounds[0].dtype)
    return [b.StridedSliceGrad(shape, *bounds, dy, **_masks(node))]


def strided_slice_grad(b: Builder, node: Node, dy: Value) -> list[Value | None]:
    return [None, None, None, None, b.StridedSlice(dy, *node.inputs[1:4], **_masks(node))]


def _masks(node: Node) -> dict[str, int]:
    return {key: value for key, value in node.attrs.items() if key.endswith("_mask")}
