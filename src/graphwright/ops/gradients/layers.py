"""Gradients of reductions, matrix products and network layers."""

from typing import Any

from graphwright.ir import Node, Value, dtypes
from graphwright.ops.builder import Builder, CannotBuild
from graphwright.ops.gradients.elementwise import unbroadcast


def sum_(b: Builder, node: Node, dy: Value) -> list[Value]:
    x, axes = node.inputs[0], _reduced_axes(b, node)
    shape = b.Shape(x)
    kept = b.DynamicStitch([b.Range(0, b.Rank(x), 1), axes], [shape, b.Fill(b.Shape(axes), 1)])
    return [b.BroadcastTo(b.Reshape(dy, kept), shape)]


def mean(b: Builder, node: Node, dy: Value) -> list[Value]:
    count = b.Prod(b.GatherV2(b.Shape(node.inputs[0]), _reduced_axes(b, node), 0), 0)
    return sum_(b, node, b.Div(dy, b.Cast(count, DstT=dy.dtype)))


def _reduced_axes(b: Builder, node: Node) -> Value:
    x, axes = node.inputs
    return b.FloorMod(b.Reshape(b.Cast(axes, DstT=dtypes.int32), [-1]), b.Rank(x))


def extreme(b: Builder, node: Node, dy: Value) -> list[Value]:
    """Elements that tie share the gradient evenly."""
    x, axes = node.inputs
    kept = b.like(node, x, axes, keep_dims=True)
    winners = b.Cast(b.Equal(x, kept), DstT=dy.dtype)
    share = b.Div(b.Reshape(dy, b.Shape(kept)), b.Sum(winners, axes, keep_dims=True))
    return [b.Mul(winners, share)]


def matmul(b: Builder, node: Node, dz: Value) -> list[Value]:
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    if dz.dtype.is_complex:
        raise CannotBuild(f"the gradient of a complex {node.op}")

    def product(left: Value, right: Value, *transposed: bool) -> Value:
        return b.op(node.op, left, right, **dict(zip(flags, transposed)))

    (x, y), (flip_x, flip_y) = node.inputs, (node[flag] for flag in flags)
    dx = product(y, dz, flip_y, True) if flip_x else product(dz, y, False, not flip_y)
    dy = product(dz, x, True, flip_x) if flip_y else product(x, dz, not flip_x, False)
    return [dx, dy]


def broadcasting_matmul(b: Builder, node: Node, dz: Value) -> list[Value]:
    shapes = [b.Shape(value) for value in node.inputs]
    batches = [b.StridedSlice(shape, [0], [-2], [1]) for shape in shapes]
    parts = zip(matmul(b, node, dz), b.BroadcastGradientArgs(*batches), shapes)
    return [unbroadcast(b, *part) for part in parts]


def softmax(b: Builder, node: Node, dy: Value) -> list[Value]:
    y = node.output
    return [b.Mul(b.Sub(dy, b.Sum(b.Mul(dy, y), [-1], keep_dims=True)), y)]


def log_softmax(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [b.Sub(dy, b.Mul(b.Sum(dy, [-1], keep_dims=True), b.Softmax(node.inputs[0])))]


def bias_add(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [dy, b.BiasAddGrad(dy, data_format=node["data_format"])]


def conv2d(b: Builder, node: Node, dy: Value) -> list[Value]:
    if set(node["dilations"]) != {1} or node["padding"] == "EXPLICIT":
        raise CannotBuild("a gradient that TensorFlow takes without its dilations or paddings")
    x, filters = node.inputs
    attrs = {key: node[key] for key in ("strides", "padding", "data_format")}
    return [
        b.Conv2DBackpropInput(b.Shape(x), filters, dy, **attrs),
        b.Conv2DBackpropFilter(x, b.Shape(filters), dy, **attrs),
    ]


def max_pool(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [b.MaxPoolGrad(node.inputs[0], node.output, dy, **_window(node))]


def avg_pool(b: Builder, node: Node, dy: Value) -> list[Value]:
    return [b.AvgPoolGrad(b.Shape(node.inputs[0]), dy, **_window(node))]


def max_pool_grad(b: Builder, node: Node, dy: Value) -> list[Value | None]:
    return [None, None, b.MaxPoolGradGrad(*node.inputs[:2], dy, **_window(node))]


def _window(node: Node) -> dict[str, Any]:
    if node["data_format"] != "NHWC" or node["padding"] == "EXPLICIT":
        raise CannotBuild("a gradient that TensorFlow takes without its layout or paddings")
    return {key: node[key] for key in ("ksize", "strides", "padding")}
