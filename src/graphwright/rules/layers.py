"""Recognise the parts of a network: products with weights, biases, and scales and shifts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphwright.ir import Array, Node, Value, dtypes
from graphwright.ir.shapes import is_static, static_sizes
from graphwright.ir.tensor import compact
from graphwright.ops import Builder
from graphwright.rewrite.folding import MAX_GROWTH_BYTES, dies_with
from graphwright.rules.values import solely_made_by
from graphwright.rules.views import PLAIN_VIEWS

CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
BATCH_MATMULS = ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
LAYERS = (*CONVOLUTIONS, "Conv2DBackpropInput", "MatMul", *BATCH_MATMULS)
BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
BIAS_ADDS = ("BiasAdd", "BiasAddV1")
ACTIVATIONS = ("Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid")
_ARITHMETIC = ("Add", "AddV2", "Sub", "Mul", "RealDiv")
AFFINE = (*_ARITHMETIC, *BIAS_ADDS, *BATCH_NORMS, "BatchNormWithGlobalNormalization")

_WIDE_FLOATS = (dtypes.float32, dtypes.float64)
_MOST_VIEWS = 4
_MOST_CHANNELS = 1 << 20
_EPSILON_BELOW = 2e-3
"""A smaller number that is added to a whole tensor guards a logarithm or a division."""


def behind_views(value: Value) -> tuple[Value, list[Node]]:
    """What a value is a reshaping of, and the nodes that reshape it, first to last."""
    views: list[Node] = []
    while len(views) < _MOST_VIEWS and (view := solely_made_by(value, PLAIN_VIEWS)):
        views.insert(0, view)
        value = view.inputs[0]
    return value, views


def replay(b: Builder, nodes: Sequence[Node], value: Value) -> Value:
    """Build a chain of nodes again on another first input."""
    for node in nodes:
        value = b.like(node, value, *node.inputs[1:])
    return value


def is_channels_first(node: Node) -> bool:
    return node.get("data_format") in ("NCHW", "NCDHW")


@dataclass(frozen=True)
class Layer:
    """A convolution or a matrix product of floats. Its second input is the weights."""

    node: Node
    channels: int
    """How many it puts out."""

    @staticmethod
    def of(node: Node | None) -> Layer | None:
        if node is None or node.op not in LAYERS or node.output.dtype not in _WIDE_FLOATS:
            return None
        shape, weights = node.output.shape, node.inputs[1]
        if not shape or not is_static(weights.shape) or 0 in weights.shape:
            return None
        if any(value.dtype is not node.output.dtype for value in node.inputs[-2:]):
            return None
        channels = shape[1 if is_channels_first(node) else -1]
        if not isinstance(channels, int) or len(weights.shape) < 2:
            return None
        if max(weights.shape) > _MOST_CHANNELS:
            return None
        layer = Layer(node, channels)
        return layer if channels == math.prod(layer._spread(layer.output_axes)) else None

    @property
    def slot(self) -> int:
        return 2 if self.node.op == "Conv2DBackpropInput" else 0

    @property
    def x(self) -> Value:
        return self.node.inputs[self.slot]

    @property
    def weights(self) -> Value:
        return self.node.inputs[1]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape of the weights."""
        return static_sizes(self.weights.shape) or ()

    @property
    def input_axis(self) -> int:
        """The axis of the weights that runs over the channels of the input."""
        node = self.node
        flipped = node.op == "Conv2DBackpropInput" or node.get("transpose_b") or node.get("adj_y")
        return -1 if flipped else -2

    @property
    def output_axes(self) -> tuple[int, ...]:
        return (-2, -1) if self.node.op == "DepthwiseConv2dNative" else (-3 - self.input_axis,)

    @property
    def input_channels(self) -> int | None:
        """None unless the weights surely run over all of the input's channels, in one group."""
        node, shape, size = self.node, self.x.shape, self.sizes[self.input_axis]
        if node.get("transpose_a") or node.get("adj_x"):
            return None
        may_group = node.op.startswith("Conv")
        if may_group and (not shape or shape[1 if is_channels_first(node) else -1] != size):
            return None
        return size

    @property
    def reads_padding(self) -> bool:
        padding = self.node.get("padding", "VALID")
        is_pointwise = padding == "SAME" and math.prod(self.sizes[:-2]) == 1
        return self.node.op == "Conv2DBackpropInput" or not (padding == "VALID" or is_pointwise)

    def scaled_weights(self, factors: Array, axes: tuple[int, ...]) -> Array | None:
        """The weights times one factor for each channel, if they can take the old ones' place."""
        weights = own_weights(self.weights, self.node)
        if weights is None:
            return None
        scaled = np.empty(weights.shape, weights.dtype)
        with np.errstate(all="ignore"):  # each product is made in float64 and rounded once
            np.multiply(weights, factors.reshape(self._spread(axes)), out=scaled, casting="unsafe")
        return scaled if np.isfinite(scaled).all() else None

    def rebuild(self, b: Builder, x: Value, weights: Value | Array, **changes: Any) -> Value:
        inputs: list[Any] = [*self.node.inputs]
        inputs[self.slot], inputs[1] = x, weights
        b.device = self.node.device or b.device
        return b.like(self.node, *inputs, **changes)

    def add_bias(self, b: Builder, value: Value, bias: Value | Array) -> Value:
        if is_channels_first(self.node):
            return b.BiasAdd(value, bias, data_format="NCHW")
        return b.BiasAdd(value, bias)

    def takes_as_bias(self, node: Node) -> bool:
        """Whether a node adds a vector along this layer's channels."""
        fits = node.op in BIAS_ADDS and node.inputs[1].shape == (self.channels,)
        return fits and is_channels_first(node) == is_channels_first(self.node)

    def _spread(self, axes: tuple[int, ...]) -> list[int]:
        return [self.sizes[axis] if axis in axes else 1 for axis in (-2, -1)]


def own_weights(value: Value, user: Node) -> Array | None:
    """A constant that can be stored again, changed and in full, without the model growing."""
    if value.const is None:
        return None
    freed = value.const.stored_bytes if dies_with(value, user) else 0
    array = value.const.array
    return array if array.nbytes <= freed + MAX_GROWTH_BYTES else None


class Affine(NamedTuple):
    """`x * scale + shift`, by finite float64 constants that leave the shape of x as it is."""

    x: Value
    scale: Array
    shift: Array

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())


def affine_of(node: Node | None) -> Affine | None:
    if node is None or node.output.dtype not in _WIDE_FLOATS:
        return None
    with np.errstate(all="ignore"):
        parts = _arithmetic(node) if node.op in _ARITHMETIC else _channelwise(node)
    if parts is None:
        return None
    x, scale, shift = parts
    finite = np.isfinite(scale).all() and np.isfinite(shift).all()
    return Affine(x, np.asarray(scale, float), np.asarray(shift, float)) if finite else None


def _arithmetic(node: Node) -> tuple[Value, Any, Any] | None:
    x, other = node.inputs
    if flipped := other.const is None:
        x, other = other, x
    if other.const is None or not other.const.size or (flipped and node.op == "RealDiv"):
        return None
    if other.rank and (x.shape is None or x.shape != node.output.shape):
        return None
    stored = compact(other.const.array)
    if stored.size > _MOST_CHANNELS:
        return None
    number = stored.astype(float)
    if node.op in ("Mul", "RealDiv"):
        return x, number if node.op == "Mul" else 1 / number, 0
    if number.min() == number.max() and 0 < abs(number.max()) < _EPSILON_BELOW:
        return None
    if node.op == "Sub":
        return (x, -1, number) if flipped else (x, 1, -number)
    return x, 1, number


def _channelwise(node: Node) -> tuple[Value, Any, Any] | None:
    x, *others = node.inputs
    first = is_channels_first(node)
    vectors = [value.const.array for value in others if value.const and value.rank == 1]
    if len(vectors) < len(others) or len({v.size for v in vectors}) > 1 or not vectors[0].size:
        return None
    if vectors[0].size > _MOST_CHANNELS:
        return None
    if x.shape is None or len(x.shape) < 2 or x.shape[1 if first else -1] != vectors[0].size:
        return None
    shape = (-1, *[1] * (len(x.shape) - 2)) if first else (-1,)
    numbers = [vector.astype(float).reshape(shape) for vector in vectors]
    if node.op in BIAS_ADDS:
        return x, 1, numbers[0]
    if node.op in BATCH_NORMS:
        if node["is_training"] or any(output.uses for output in node.outputs[1:]):
            return None
        (gamma, beta, mean, variance), epsilon = numbers, node["epsilon"]
    else:
        (mean, variance, beta, gamma), epsilon = numbers, node["variance_epsilon"]
        gamma = gamma if node["scale_after_normalization"] else np.ones(1)
    scale = gamma / np.sqrt(variance + epsilon)
    return x, scale, beta - mean * scale


def per_channel(factors: Array, x: Value, channels: int, first: bool = False) -> Array | None:
    """Constants that broadcast to x, as one number for each channel.

    Where the channels come last, x may have any shape with the same order of elements.
    """
    if factors.size == 1:
        return np.full(channels, factors.item())
    if x.shape is None:
        return None
    leading = next(axis for axis, size in enumerate(factors.shape) if size > 1)
    tail = x.shape[leading - factors.ndim :]
    if first:
        fits = len(tail) == len(x.shape) - 1 and factors.size == tail[0] == channels
        return factors.ravel() if fits else None
    if not is_static(tail) or 0 in tail or channels % math.prod(tail):
        return None
    period = np.broadcast_to(factors.reshape(factors.shape[leading:]), tail).ravel()
    return np.tile(period, channels // period.size)


def scalar_of(value: Value) -> float | None:
    """The number in a finite float constant of rank 0."""
    if value.const is None or value.rank or not value.dtype.is_float:
        return None
    number = float(value.const.array)
    return number if math.isfinite(number) else None
